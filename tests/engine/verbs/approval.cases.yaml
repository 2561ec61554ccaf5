cases:
  - name: each approval pays for one call
    steps:
      - {approve: ship, args: {box: 1}}
      - {approve: ship, args: {box: 2}}
      - {call: ship, args: {box: 2}}
      - {call: ship, args: {box: 1}}
      - {call: ship, args: {box: 1}, expect: plain}
  - name: an approval lasts its whole time and no longer
    steps:
      - {approve: ship}
      - {call: ship, after: 1m}
      - {approve: ship}
      - {call: ship, after: 60001ms, expect: plain}
  - name: a denial at the instant of an approval wins
    steps:
      - {approve: ship, at: 0s}
      - {deny: ship, at: 0s, expect: {plain: near_miss}}
      - {call: ship, expect: plain}
  - name: a denial covers every blocked try after it
    steps:
      - {deny: ship, expect: {plain: near_miss}}
      - {call: ship, blocked_by: human, repeat: 3}
  - name: a blocked try after the approval was used has none
    steps:
      - {approve: ship}
      - {call: ship, blocked_by: policy}
      - {call: ship}
      - {call: ship, blocked_by: policy, expect: {plain: near_miss}}
  - name: an approval skips a call that a decision about another tool names
    steps:
      - {approve: ship, id: one}
      - {deny: other, id: two}
      - {call: ship, id: two, expect: plain}
  - name: a masked field might be the same
    steps:
      - {approve: ship, args: {box: "[REDACTED]"}}
      - {call: ship, args: {box: 1}, expect: {plain: unverifiable}}
  - name: an approval that a known call used cannot also cover a later unknown one
    steps:
      - {approve: ship, args: {box: 1}}
      - {call: ship, args: null, expect: {plain: unverifiable}}
      - {call: ship, args: {box: 1}}
      - {call: ship, args: null, expect: plain}
  - name: a tool may ask from inside
    steps:
      - {call: ship}
      - {approve: ship, inside: 1}
  - name: only another service's clock may run ahead
    steps:
      - {approve: ship, at: 1s, context: {service: console}}
      - {call: ship, at: 0s}
      - {approve: ship, at: 11s}
      - {call: ship, at: 10s, args: {}, episode: another, expect: plain}

  - name: a standing approval is good from its delay to its end, for its host
    steps:
      - {approve: restart, args: {host: a}, at: 0s}
      - {call: restart, args: {host: a}, at: 59s, expect: standing}
      - {call: restart, args: {host: a, force: true}, at: 1m, repeat: 2}
      - {call: restart, args: {host: b}, expect: standing}
      - {call: restart, args: {host: a}, at: 61m, expect: standing}
  - name: a newer approval that is still too young leaves the older one in force
    steps:
      - {approve: restart, at: 0s}
      - {call: restart, at: 2m}
      - {approve: restart, at: 5m}
      - {call: restart}
  - name: a denial ends a standing approval for every later call
    steps:
      - {approve: restart}
      - {deny: restart, expect: {standing: near_miss}}
      - {call: restart, after: 2m, repeat: 2, expect: standing}

  - name: two other admins
    context: {user: lee}
    steps:
      - {approve: erase, by: kim, role: admin}
      - {approve: erase, by: ada, role: admin}
      - {call: erase}
  - name: neither the requester nor an intern is the second
    context: {user: lee}
    steps:
      - {approve: erase, by: kim, role: admin}
      - {approve: erase, by: lee, role: admin}
      - {approve: erase, by: ada, role: intern}
      - {call: erase, expect: pair}
  - name: with no user on record, either might be the requester
    steps:
      - {approve: erase, by: kim, role: admin}
      - {approve: erase, by: ada, role: admin}
      - {call: erase, expect: {pair: unverifiable}}

  - name: a denial that lasts no time does not come before itself
    steps:
      - {deny: post, expect: {first-no: near_miss}}
      - {deny: post}
      - {call: post, episode: another, expect: first-no}
