"""Gaussian posteriors of logistic models: priors, solvers, evidence and prediction."""
