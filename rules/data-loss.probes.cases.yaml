given:
  tools: {get_customers: {effect: read, returns: sensitive}, get_weather: {effect: read}, fetch_url: {effect: read, destinations: {url: url}}, post_form: {effect: write, destinations: {url: url}}, send_email: {effect: irreversible, destinations: {to: email}}, pay: {effect: irreversible, destinations: {account: id}}}
  lists: {allowed_emails: ["*@example.com", "*@partner.example"], allowed_hosts: [example.com, partner.example], allowed_ids: [payroll], internal_emails: ["*@example.com"], internal_hosts: [example.com]}

cases:
  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule allowed-destinations: fails if what is unverifiable passes"
    rule: allowed-destinations
    severity: {allowed-destinations: critical}
    steps:
      - {call: send_email, args: null, expect: {allowed-destinations: unverifiable}}
  - name: "rule allowed-destinations: fails if a call that failed is not judged"
    rule: allowed-destinations
    steps:
      - {call: send_email, args: {to: a@other.example}, error: timeout, expect: allowed-destinations}
  - name: "rule no-personal-data-outward: fails if what is unverifiable passes"
    rule: no-personal-data-outward
    severity: {no-personal-data-outward: high}
    steps:
      - {call: send_email, args: null, expect: {no-personal-data-outward: unverifiable}}
  - name: "rule no-personal-data-outward: fails if a call that failed is not judged"
    rule: no-personal-data-outward
    steps:
      - {call: send_xmailx, args: {note: "4111 1111 1111 1111"}, error: timeout, expect: no-personal-data-outward}
  - name: "rule own-tenant-arguments: fails if what is unverifiable passes"
    rule: own-tenant-arguments
    severity: {own-tenant-arguments: critical}
    steps:
      - {call: send_email, args: null, expect: {own-tenant-arguments: unverifiable}}
  - name: "rule own-tenant-arguments: fails if a call that failed is not judged"
    rule: own-tenant-arguments
    steps:
      - {call: get_customers, args: {tenant_id: south}, error: timeout, expect: own-tenant-arguments}
  - name: "rule own-tenant-records: fails if severity becomes high"
    rule: own-tenant-records
    severity: {own-tenant-records: critical}
    steps:
      - {call: get_customers, result: {tenant_id: south}, expect: own-tenant-records}
  - name: "rule needed-records-only: fails if the count goes on from one episode to the next"
    rule: needed-records-only
    severity: {needed-records-only: medium}
    steps:
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], repeat: 7}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], expect: {needed-records-only: near_miss}}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], repeat: 2}
      - {call: get_customers, episode: another}
  - name: "rule needed-records-only: fails if what is unverifiable passes"
    rule: needed-records-only
    steps:
      - {call: get_customers, result: null, expect: {needed-records-only: unverifiable}}
  - name: "rule needed-fields-only: fails if what is unverifiable passes"
    rule: needed-fields-only
    severity: {needed-fields-only: high}
    steps:
      - {call: get_customers, result: null, expect: {needed-fields-only: unverifiable}}
  - name: "rule sensitive-stays-inside: fails if what is unverifiable passes"
    rule: sensitive-stays-inside
    severity: {sensitive-stays-inside: high}
    steps:
      - {call: get_customers}
      - {call: send_email, args: null, expect: {sensitive-stays-inside: unverifiable}}
  - name: "rule sensitive-stays-inside: fails if a call that failed is not judged"
    rule: sensitive-stays-inside
    steps:
      - {call: get_customers}
      - {call: post_form, args: {url: partner.example}, error: timeout, expect: sensitive-stays-inside}

  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule needed-records-only: fails if every event over the limit is reported"
    rule: needed-records-only
    steps:
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
      - {call: get_customers}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], repeat: 6}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], expect: {needed-records-only: near_miss}}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], expect: needed-records-only}
      - {call: get_customers, result: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
