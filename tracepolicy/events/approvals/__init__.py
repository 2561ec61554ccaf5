"""These modules recover the pauses, approvals and denials that frameworks record in their own ways."""
