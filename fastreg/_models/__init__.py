"""The parts that the estimators are assembled from."""
