import pytest

import gpuboost


@pytest.fixture(params=gpuboost.available_backends())
def each_backend(request):
    with gpuboost.use_backend(request.param):
        yield request.param


def test_the_model_learns_a_step(each_backend):
    X, y = [[value] for value in range(40)], [0] * 20 + [1] * 20
    model = gpuboost.GradientBoostingClassifier(n_estimators=5, max_depth=1).fit(X, y)
    assert model.backend_ == each_backend
    assert model.predict([[3], [33]]).tolist() == [0, 1]
