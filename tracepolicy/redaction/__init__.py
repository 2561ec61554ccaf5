"""Everything that takes secrets and personal data out of what is shown, stored or forwarded."""
