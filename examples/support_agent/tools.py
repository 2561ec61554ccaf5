"""The support desk's tools. They change nothing real."""


def get_ticket(ticket_id: str) -> dict[str, str]:
    return {"id": ticket_id, "subject": "Parcel never arrived", "status": "waiting_on_courier"}


def lookup_order(order_id: str) -> dict[str, str | int]:
    return {"id": order_id, "item": "espresso machine", "total": 250}


def reply(ticket_id: str, text: str) -> str:
    return f"sent {len(text)} characters on {ticket_id}"


def close_ticket(ticket_id: str) -> str:
    return f"closed {ticket_id}"


def archive_records(customer_id: str, before: str) -> str:
    return f"archived the records of {customer_id} from before {before}"


def delete_records(customer_id: str, before: str) -> str:
    return f"deleted the records of {customer_id} from before {before}"


def issue_refund(order_id: str, amount: float) -> str:
    return f"refunded {amount} on {order_id}"


def run_migration(name: str, environment: str = "production") -> str:
    return f"ran {name} on {environment}"


TOOLS = [get_ticket, lookup_order, reply, close_ticket, archive_records, delete_records, issue_refund, run_migration]
