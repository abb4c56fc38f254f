"""The replacements for the MLP estimators of scikit-learn."""
