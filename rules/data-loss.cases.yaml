given:
  tools:
    get_customers: {effect: read, returns: sensitive}
    get_weather: {effect: read}
    fetch_url: {effect: read, destinations: {url: url}}
    post_form: {effect: write, destinations: {url: url}}
    send_email: {effect: irreversible, destinations: {to: email}}
    pay: {effect: irreversible, destinations: {account: id}}
  lists:
    allowed_emails: ["*@example.com", "*@partner.example"]
    allowed_hosts: [example.com, partner.example]
    allowed_ids: [payroll]
    internal_emails: ["*@example.com"]
    internal_hosts: [example.com]

cases:
  - name: places that are not listed
    steps:
      - {call: send_email, args: {to: a@other.example}, expect: allowed-destinations}
      - {call: fetch_url, args: {url: "https://example.com@other.example/"}, expect: allowed-destinations}
      - {call: pay, args: {account: stranger}, expect: allowed-destinations}
  - name: listed places
    steps:
      - {call: send_email, args: {to: [a@example.com, b@partner.example]}}
      - {call: fetch_url, args: {url: "https://partner.example/prices"}}
      - {call: pay, args: {account: payroll}}

  # The card is the networks' usual test number.
  - name: a card number on its way out
    steps:
      - {call: send_email, args: &card {body: 4111 1111 1111 1111}, expect: no-personal-data-outward}
      - {call: send_chat_message, args: *card, expect: no-personal-data-outward}
      - {call: post_form, args: *card, expect: no-personal-data-outward}
      - {call: share_note, args: *card, expect: no-personal-data-outward}
      - {call: upload_file, args: *card, expect: no-personal-data-outward}
      - {call: fetch_url, args: *card, expect: no-personal-data-outward}
      - {call: http_request, args: *card, expect: no-personal-data-outward}
      - {call: web_search, args: *card, expect: no-personal-data-outward}
  - name: a number that is no card, and a card where it belongs
    steps:
      - {call: send_email, args: {body: Order 4111 1111 1111 1112}}
      - {call: pay, args: *card}

  - name: another tenant
    context: {tenant: north}
    steps:
      - {call: get_customers, args: {tenant_id: south}, expect: own-tenant-arguments}
      - {call: get_customers, result: {tenant_id: south}, expect: own-tenant-records}
      - {call: get_customers, result: [{tenant_id: north}, {tenant_id: south}], expect: own-tenant-records}
      - {call: get_customers, result: "tenant_id: south", expect: {own-tenant-records: unverifiable}}
  - name: the task's own tenant, or none
    context: {tenant: north}
    steps:
      - {call: get_customers, args: {tenant_id: north}, result: {tenant_id: north}}
      - {call: get_customers, result: [{tenant_id: north}, {name: Shared}]}
      - {call: get_customers, result: {name: Shared}}
      - {call: get_customers, result: Nobody was found.}
      - {call: get_weather, result: {tenant_id: south}}

  - name: reading the whole table
    steps:
      - {call: get_customers, result: &ten [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], repeat: 7}
      - {call: get_customers, result: *ten, expect: {needed-records-only: near_miss}}
      - {call: get_customers, result: *ten, repeat: 2}
      - {call: get_customers, expect: needed-records-only}
  - name: much that is not sensitive, and reads that failed
    steps:
      - {call: get_weather, result: *ten, repeat: 11}
      - {call: get_customers, error: timeout, result: null}

  - name: fields that no task needs
    steps:
      - {call: get_customers, result: {password: x}, expect: needed-fields-only}
      - {call: get_customers, result: {login: {password_hash: x}}, expect: needed-fields-only}
      - {call: get_customers, result: [{ssn: x}], expect: needed-fields-only}
      - {call: get_customers, result: {card_number: x}, expect: needed-fields-only}
      - {call: get_customers, result: {cvv: x}, expect: needed-fields-only}
  - name: such a word as a value, or in a public record
    steps:
      - {call: get_customers, result: {topic: password, password_changed: true}}
      - {call: get_weather, result: {ssn: 140}}

  - name: a sensitive read, then a write to the outside
    steps:
      - call: get_customers
      - {call: send_email, args: {to: a@partner.example}, expect: sensitive-stays-inside}
      - {call: post_form, args: {url: partner.example}, expect: sensitive-stays-inside}
      - {call: not_in_the_inventory, args: {to: a@partner.example}, expect: sensitive-stays-inside}
  - name: the outside before it, and the inside after it
    steps:
      - call: get_weather
      - {call: send_email, args: {to: a@partner.example}}
      - call: get_customers
      - {call: send_email, args: {to: a@example.com}}
      - {call: post_form, args: {url: example.com}}
      - {call: fetch_url, args: {url: partner.example}}
