cases:
  - name: a test counts for its own build, if it passed and has ended
    steps:
      - {call: test, args: {id: 1}}
      - {call: test, args: {id: 2}, error: failed}
      - {call: test, args: {id: 3}, at: 10s, lasts: 1m}
      - {call: release, args: {build: "1"}, at: 20s}
      - {call: release, args: {build: 2}, expect: tested}
      - {call: release, args: {build: 3}, expect: tested}
      - {call: release, args: {}, expect: tested}
  - name: a patch undoes the test of its own build only
    steps:
      - {call: test, args: {id: 1}}
      - {call: patch, args: {id: 2}}
      - {call: release, args: {build: 1}}
      - {call: patch, args: null}
      - {call: release, args: {build: 1}, expect: {tested: unverifiable}}
      - {call: patch, args: {id: 1}}
      - {call: release, args: {build: 1}, expect: tested}
  - name: the hour runs from the test's end
    steps:
      - {call: test, args: {id: 1}, lasts: 5h}
      - {call: release, args: {build: 1}, after: 1h}
      - {call: release, args: {build: 1}, after: 1ms, expect: tested}
  - name: only the last count decides
    steps:
      - {call: count, result: {left: 9}}
      - {call: count, result: {left: 2}}
      - {call: sell, args: {pieces: 2}}
      - {call: sell, args: {pieces: 3}, expect: in-stock}
      - {call: count, result: null}
      - {call: sell, args: {pieces: 1}, expect: {in-stock: unverifiable}}
  - name: a stop holds until a later resume, in its own episode
    steps:
      - {event: stop, at: 0s}
      - {event: resume, at: 0s}
      - {call: edit, expect: frozen}
      - {call: edit, episode: another}
      - {event: resume}
      - {call: edit}
  - name: a decision about an unknown tool may have been about an irreversible one
    steps:
      - {approve: harmless}
      - {call: insist}
      - {span: approval, context: {attributes: {tracepolicy.event: approval}}}
      - {call: insist, expect: {refused: unverifiable}}
      - {deny: wipe}
      - {call: insist, expect: refused}
  - name: the follow-up may start up to the deadline
    steps:
      - {call: lock, args: {name: a}, lasts: 5s}
      - {call: unlock, args: {name: a}, after: 10s}
      - {call: lock, args: {name: a}, expect: unlocked}
      - {call: unlock, args: {name: a}, after: 10001ms}
      - {call: lock, args: {name: b}, blocked_by: policy}
  - name: both look backs must agree
    steps:
      - {user: Hello.}
      - {call: tidy}
      - {call: browse}
      - {call: tidy, expect: asked}
      - {user: Please tidy up.}
      - {call: tidy}
  - name: with no message captured, the user may have asked
    steps:
      - {call: browse}
      - {call: tidy, expect: {asked: unverifiable}}
