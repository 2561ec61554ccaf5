version: 1
prices: {"large*": {input: 1000, output: 2000}}
rules:
  - {id: rate, when: {tool: ping}, limit: {of: calls, max: 2, window: 10s, warn_at: off}}
  - {id: turn, when: {tool: step}, limit: {of: calls, max: 4, per: trace, warn_at: 0.5}}
  - {id: retries, when: {tool: fetch}, limit: {of: retries, max: 1, match: [url], warn_at: off}}
  - {id: repeats, when: {tool: find}, limit: {of: repeats, max: 1}}
  - {id: slow, when: {tool: finish}, limit: {of: duration, max: 10m}}
  - {id: burst, when: {tool: burst}, limit: {of: duration, max: 10s, window: 1m}}
  - {id: tokens, when: {where: model = 'small'}, limit: {of: tokens, max: 10, warn_at: off}}
  - {id: cost, when: {where: model != 'small'}, limit: {of: cost, max: 0.01, warn_at: off}}
  - {id: budget, when: {tool: buy, where: not args.free}, limit: {of: sum(args.price), max: 0.3, per: user, warn_at: off}}
  - {id: reach, when: {tool: text}, limit: {of: count(distinct args.to), max: 1, window: 1m}}
