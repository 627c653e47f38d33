"""Video files to prediction rows and timelines."""
