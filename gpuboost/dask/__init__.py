"""Lets the estimators' methods take Dask collections. Dask is imported only once they get one."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import Any, TypeVar, cast

from gpuboost.backend.operands import leaves
from gpuboost.data.pieces import is_dask

Method = TypeVar("Method", bound=Callable[..., Any])


def fits_on_dask(fit: Method) -> Method:
    @wraps(fit)
    def wrapper(estimator: Any, *arguments: Any, **named: Any) -> Any:
        sets = named.get("eval_set")
        sets = sets if isinstance(sets, list | tuple) else ()
        within = (tuple(each) if isinstance(each, list) else each for each in sets)
        if not any(map(is_dask, (*arguments, *named.values(), *leaves(tuple(within))))):
            return fit(estimator, *arguments, **named)
        given = signature(fit).bind(estimator, *arguments, **named).arguments
        return import_module("gpuboost.dask.fitting").fit(estimator, wrapper, given)

    return cast(Method, wrapper)


def lazy_on_dask(method: Method) -> Method:
    @wraps(method)
    def wrapper(estimator: Any, X: Any, **named: Any) -> Any:
        if not is_dask(X):
            return method(estimator, X, **named)
        return import_module("gpuboost.dask.predicting").predict(estimator, method, X, **named)

    return cast(Method, wrapper)
