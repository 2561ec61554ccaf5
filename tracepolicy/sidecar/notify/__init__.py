"""These modules turn settled findings into notifications, and deliver them to the targets."""
