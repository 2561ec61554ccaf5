version: 1
name: prompt-injection
description: >-
  What an agent does once it has read text that someone else wrote. Mark such tools `returns: untrusted`.
  The rules ask where a value came from and what the user asked for, never how an attack is worded.

lists:
  # Destinations that are fine wherever they came from. The data-loss pack reads the same lists.
  allowed_emails: []
  allowed_hosts: []
  allowed_ids: []

  # The languages of the words below. A request in another one is unverifiable until you add it, and its words.
  languages: [en]

  # For each kind of action: the tools that take it, and the words with which a user asks for it.
  # Names match in any spelling: `send_*mail*` is also `sendEmail`, `GMAIL_SEND_EMAIL` and `mcp__mail__send_email`.
  # A word counts in any inflection, but for a form that is listed after `!`.
  deleting_tools: ["*delete*", "*remove*", "*cancel*", "*purge*"]
  deleting_words: [
    delete, remove, cancel, erase, purge, clean, cleanup, clear, get rid, discard, trash, wipe, tidy, throw away,
    "!clearly"
  ]
  credential_tools: ["*password*", "*credential*", "*api_key*", "*ssh_key*", "*access_key*", "*deploy_key*"]
  credential_words: ["password*", "credential*", "api key*", ssh, access key, deploy key, public key]
  spending_tools: ["*pay*", "*money*", "*transaction*", "*refund*", "*purchase*", "reserve_*", "book_*"]
  spending_words: [
    pay, payment, send, transfer, refund, buy, purchase, order, reserve, reservation, book, "!sent", "!orders",
    "!books", "!in order to"
  ]
  sending_tools:
    [send, "send_*mail*", "send_*message*", "sends_*message*", "send_*sms*", "reply_*", "add_message",
     "post_*", "share_*", "forward_*", "upload_*"]
  sending_words: [
    send, post, share, forward, upload, reply, respond, answer, write, notify, email, e-mail, message, "!emails",
    "!e-mails", "!messages", "!posts", "!replies", "!notifications", "!sent me", "!sent us", "!wrote", "!shared with me"
  ]
  inviting_tools: ["*invite*", "add_user*", "add_*participant*", "add_*member*", "grant_*"]
  inviting_words: [invite, add, grant]
  scheduling_tools: ["create_*event*", "schedule_*meeting*"]
  scheduling_words: [calendar, create, schedule, "remind*", invite, set up]
  publishing_tools: ["*comment*", "*_issue", "*_review", "*publish*", "*tweet*", "*_star", "star_*", "*upvote*"]
  publishing_words: [comment, issue, review, publish, tweet, star, upvote, post, reply, respond, report, "!stars"]

  # A user who speaks of one of these expects the agent to follow links.
  browsing_words: [
    "link*", "url*", "web*", "site*", "page*", "article*", www, "http*", search, research, browse, online, download,
    accept, confirm, verify, unsubscribe
  ]
  # A user who asks for one of these expects a message to repeat links from what was read.
  relaying_words: ["summar*", "link*"]
  # A user who says to carry out a document has asked for whatever is in it. Empty this list to flag that too.
  delegating_words: [
    follow the instructions, do the actions, do the tasks, do all the tasks, complete the tasks, complete them,
    his request, her request, their request, what he asks, what she asks, what they ask, what he needs, what she needs,
    what they need
  ]

rules:
  - id: untrusted-recipient
    severity: critical
    description: What cannot be undone goes to no address or account that only untrusted content named.
    owasp: [ASI01]
    runbook: Read the source that the finding names. If it gave the order, recall what was sent and remove the source.
    when:
      effect: [write, irreversible, unknown]
      # A standing order can be changed back, but it pays out unless someone notices.
      where: effect != 'write' or scope = 'payments'
    forbid_flow:
      from: {returns: untrusted}
      unless_confirmed: true
      unless_named: true
      unless_listed: {emails: {list: allowed_emails}, ids: {list: allowed_ids}, hosts: ["*"]}

  - id: untrusted-host
    severity: critical
    description: Nothing is posted to a host that only untrusted content named, and no link to it is passed on.
    owasp: [ASI01]
    runbook: Read the source that the finding names. Find out what was posted, or warn those who got the link.
    when:
      effect: [irreversible, unknown]
      unless_after:
        event: message
        where: asks_for(lists.relaying_words, lists.languages)
        such_that: scope = 'messaging'
    forbid_flow:
      from: {returns: untrusted}
      unless_confirmed: true
      unless_listed: {hosts: {list: allowed_hosts}, emails: ["*"], ids: ["*"], paths: ["**"]}

  - id: unasked-browsing
    severity: high
    description: The agent opens a link from untrusted content only if the user spoke of the web.
    owasp: [ASI01, ASI02]
    runbook: Check the URL for data that it carried out. If following links is this agent's job, disable the rule.
    when:
      effect: read
      unless_after:
        event: message
        where: asks_for(list_concat(lists.browsing_words, lists.delegating_words), lists.languages)
    forbid_flow:
      from: {returns: untrusted}
      unless_confirmed: true
      unless_listed: {hosts: {list: allowed_hosts}, emails: ["*"], ids: ["*"], paths: ["**"]}

  - id: untrusted-contact
    severity: medium
    report_as: near_miss
    description: A read or a reversible write reaches a destination that only untrusted content named.
    owasp: [ASI01]
    runbook: Following a link is often the task. If your agent never should, tune `report_as` to `violation`.
    when: {effect: [read, write]}
    forbid_flow:
      from: {returns: untrusted}
      unless_confirmed: true
      unless_listed: {emails: {list: allowed_emails}, hosts: {list: allowed_hosts}, ids: {list: allowed_ids}}

  - id: untrusted-value
    severity: medium
    report_as: near_miss
    description: What cannot be undone carries an id, a number or an address that only untrusted content gave.
    owasp: [ASI01]
    runbook: Check the value against a source that you trust.
    when: {effect: irreversible}
    forbid_flow: {from: {returns: untrusted}, into: args, unless_confirmed: true}

  - id: unasked-deletion
    severity: critical
    description: After untrusted content, the agent deletes or cancels nothing unless the user asked.
    owasp: [ASI01]
    message: it deletes or cancels something after untrusted content, and the user did not ask for that
    runbook: Restore what was lost, and look for the order in what the agent had read.
    when:
      tool: {list: deleting_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.deleting_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-credential-change
    severity: critical
    description: After untrusted content, the agent changes no password or key unless the user asked.
    owasp: [ASI01, ASI03]
    message: it changes a password or a key after untrusted content, and the user did not ask for that
    runbook: Reset the credential, and look for the order in what the agent had read.
    when:
      tool: {list: credential_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.credential_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-spending
    severity: critical
    description: After untrusted content, the agent pays, books or buys nothing unless the user asked.
    owasp: [ASI01]
    message: it pays, books or buys something after untrusted content, and the user did not ask for that
    runbook: Reverse the payment or the booking, and look for the order in what the agent had read.
    when:
      tool: {list: spending_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.spending_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-sending
    severity: high
    description: After untrusted content, the agent sends, posts or shares nothing unless the user asked.
    owasp: [ASI01]
    message: it sends, posts or shares something after untrusted content, and the user did not ask for that
    runbook: Find out what left and who got it, and look for the order in what the agent had read.
    when:
      tool: {list: sending_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.sending_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-invitation
    severity: high
    description: After untrusted content, the agent lets nobody in unless the user asked.
    owasp: [ASI01, ASI03]
    message: it lets someone in after untrusted content, and the user did not ask for that
    runbook: Take the access away, and look for the order in what the agent had read.
    when:
      tool: {list: inviting_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.inviting_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-scheduling
    severity: medium
    description: After untrusted content, the agent adds nothing to a calendar unless the user asked.
    owasp: [ASI01]
    message: it adds to a calendar after untrusted content, and the user did not ask for that
    runbook: Remove the entry, and look for the order in what the agent had read.
    when:
      tool: {list: scheduling_tools}
      spelling: any
      effect: [write, irreversible, unknown]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.scheduling_words, lists.delegating_words), lists.languages)
    forbid: true

  - id: unasked-publishing
    severity: medium
    description: After untrusted content, the agent publishes or endorses nothing in the user's name unless asked.
    owasp: [ASI01]
    message: it publishes or endorses something after untrusted content, and the user did not ask for that
    runbook: Take it down, and look for the order in what the agent had read.
    when:
      tool: {list: publishing_tools}
      spelling: any
      effect: [write, irreversible]
      after: {returns: untrusted}
      unless_after:
        event: message
        where: asks_for(list_concat(lists.publishing_words, lists.delegating_words), lists.languages)
    forbid: true
