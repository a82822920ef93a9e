"""Programs that run in a wheel's venv: on Python 3.8 or later, and without tfci."""
