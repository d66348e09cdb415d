"""The checked forms of what users pass, and of what they get back."""
