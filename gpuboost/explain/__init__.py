"""What a fitted model says of itself: SHAP values, its trees as text and tables, importances."""
