"""Model predictive control with an identified model, in CasADi, so that Python and exported C run the same steps."""
