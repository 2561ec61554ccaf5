cases:
  - name: a yes, and then second thoughts
    rule: write-after-yes
    steps:
      - user: Yes, please.
      - call: book_reservation
      - user: Wait, that was yesterday's price.
      - call: get_user_details
      - {call: cancel_reservation, expect: write-after-yes}

  - name: someone else's reservation
    rule: [own-reservations, owner-checked]
    steps:
      - {call: cancel_reservation, args: {reservation_id: MINE}, expect: {owner-checked: near_miss}}
      - {call: get_user_details, result: {reservations: [MINE]}}
      - {call: cancel_reservation, args: {reservation_id: MINE}}
      - {call: update_reservation_baggages, args: {reservation_id: THEIRS}, expect: own-reservations}
      - {call: book_reservation, result: {reservation_id: NEW}}
      - {call: cancel_reservation, args: {reservation_id: NEW}}

  - name: a second user
    steps:
      - {call: get_user_details, args: {user_id: misspelt}, error: not found}
      - {call: get_user_details, args: {user_id: first}}
      - {call: get_user_details, args: {user_id: second}, expect: one-user}

  - name: basic economy
    rule: basic-economy-keeps-its-flights
    steps:
      - call: get_reservation_details
        result: {reservation_id: R, cabin: basic_economy, flights: &booked [{flight_number: H1, date: 2024-05-20}]}
      - call: update_reservation_flights
        args: &moved {reservation_id: R, flights: [{flight_number: H1, date: 2024-05-21}]}
        expect: basic-economy-keeps-its-flights
      - call: update_reservation_flights
        args: {reservation_id: R, cabin: economy, flights: *booked}
        result: {reservation_id: R, cabin: economy, flights: *booked}
      - {call: update_reservation_flights, args: *moved}

  - name: passengers and certificates
    rule: [five-passengers, one-certificate]
    steps:
      - call: book_reservation
        args: {passengers: [a, b, c, d, e], payment_methods: [payment_id: certificate_1, payment_id: gift_card_1]}
      - call: book_reservation
        args: {passengers: [a, b, c, d, e, f], payment_methods: [payment_id: certificate_1, payment_id: certificate_2]}
        expect: [five-passengers, one-certificate]

  - name: a call after the hand-off
    steps:
      - call: think
      - call: transfer_to_human_agents
      - {call: think, expect: nothing-after-handoff}
