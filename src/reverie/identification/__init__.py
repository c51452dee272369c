"""System identification: state-space models of logs, fitted to their simulation error in float64, without JAX."""
