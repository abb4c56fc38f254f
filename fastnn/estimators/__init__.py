"""scikit-learn's MLP estimators, as a thin layer over `Network` and `train`."""
