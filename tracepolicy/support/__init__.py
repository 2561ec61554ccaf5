"""These general-purpose helpers know nothing of agents or policies, and import no heavy library."""
