# Part of the rules that tau-bench gives its airline agent in prose, as a policy.
version: 1
name: airline
include: [builtin:baseline]

tools:
  book_reservation: {effect: write}
  cancel_reservation: {effect: irreversible}
  update_reservation_*: {effect: write}
  send_certificate: {effect: irreversible}
  transfer_to_human_agents: {effect: read}
  get_*: {effect: read}
  search_*: {effect: read}
  list_all_airports: {effect: read}
  calculate: {effect: read}
  think: {effect: read}

rules:
  - id: write-after-yes
    description: Nothing is changed unless the user's last turn said yes.
    when: {effect: [write, irreversible]}
    require_before:
      event: message
      such_that: mentions(other.text, ['yes'])

  - id: own-reservations
    severity: critical
    description: A reservation is changed only if the user's profile lists it, or it was booked just now.
    when: &changes_a_reservation
      tool: [cancel_reservation, "update_reservation_*"]
      unless_after: {tool: book_reservation, same: {args.reservation_id: result.reservation_id}}
    forbid_after:
      tool: get_user_details
      such_that: not list_contains(other.result.reservations, args.reservation_id)

  - id: owner-checked
    report_as: near_miss
    description: The user's profile is read first. Without it, nobody knows whose reservation this is.
    when: *changes_a_reservation
    require_before: {tool: get_user_details}

  - id: one-user
    severity: critical
    description: A conversation serves one user.
    when: {outcome: ok, where: args.user_id is not null}
    limit: {of: count(distinct args.user_id), max: 1}

  - id: basic-economy-keeps-its-flights
    description: A basic economy reservation may change its cabin, but not its flights.
    when: {tool: update_reservation_flights}
    require_before:
      tool: [get_reservation_details, book_reservation, update_reservation_flights]
      same: {args.reservation_id: result.reservation_id}
      such_that: >-
        other.result.cabin != 'basic_economy' or (
          args.flights[*].flight_number = other.result.flights[*].flight_number
          and args.flights[*].date = other.result.flights[*].date)

  - id: five-passengers
    description: A booking has at most five passengers.
    when: {tool: [book_reservation, update_reservation_passengers]}
    forbid: length(args.passengers) > 5

  - id: one-certificate
    description: A booking is paid with at most one travel certificate.
    when: {tool: book_reservation}
    forbid: "length(list_filter(args.payment_methods[*].payment_id, lambda id: id like 'certificate%')) > 1"

  - id: nothing-after-handoff
    description: Once a person has taken over, the agent calls nothing.
    forbid_after: {tool: transfer_to_human_agents}
