"""Commands that are more than one planned job: bisect, repro, matrix, upload, doctor and demo."""
