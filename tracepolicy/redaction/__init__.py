"""These modules take secrets and personal data out of what is shown, stored or forwarded."""
