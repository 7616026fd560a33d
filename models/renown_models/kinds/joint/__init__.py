"""The default model: a Kalman filter over a worker's abilities, under a two-regime HMM."""
