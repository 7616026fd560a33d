"""The mathematics of Renown: filters, fitting, evaluation and simulation."""
