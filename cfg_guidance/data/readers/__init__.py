"""One module for each form that images come in. `forms.py` chooses among them."""
