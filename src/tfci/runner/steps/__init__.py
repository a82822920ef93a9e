"""One handler for each kind of step. `dispatch.py` chooses among them."""
