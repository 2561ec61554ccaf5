"""These modules are the approval inbox, in which a call that needs a person's approval waits for it."""
