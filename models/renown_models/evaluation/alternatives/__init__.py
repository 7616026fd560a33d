"""Alternative rating predictors, each tuned on the training tasks only."""
