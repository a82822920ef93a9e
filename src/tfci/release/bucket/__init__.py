"""Google Cloud Storage: staging, version folders and the latest folder."""
