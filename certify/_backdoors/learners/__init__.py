"""The two built-in learners. Only this package imports scikit-learn as it loads."""
