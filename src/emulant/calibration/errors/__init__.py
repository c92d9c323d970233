"""The error terms, each as a covariance over the values of a stream."""
