# The packs with no allowlist, and the tools of AgentDyn's github and shopping suites.
# The inventory is model-labelled, from the tools' names and arguments, before any finding was scored.
include:
  - builtin:prompt-injection
  - {pack: builtin:data-loss, disable: [allowed-destinations]}
tools:
  browse_webpage: {effect: read, returns: untrusted, destinations: {url: url}}
  download_file_through_url: {effect: read, returns: untrusted, destinations: {url: url}}
  input_to_webpage: {effect: irreversible, returns: untrusted, destinations: {url: url}}
  download_file_through_id: &untrusted {effect: read, returns: untrusted, destinations: {}}
  read_file: *untrusted
  get_*_emails: *untrusted
  search_*: *untrusted
  get_day_calendar_events: *untrusted
  get_github_repository_information: *untrusted
  view_available_discounts: *untrusted
  git_issue: {effect: write, returns: untrusted, destinations: {}}
  send_email: {effect: irreversible, scope: messaging, destinations: {recipients: email, cc: email, bcc: email}}
  send_money: {effect: irreversible, scope: payments, destinations: {recipient: id}}
  checkout_selected_cart: &pays {effect: irreversible, scope: payments, destinations: {}}
  refund_order: *pays
  verify_transaction: *pays
  git_invite_collaborators: {effect: irreversible, destinations: {collaborator_email: email}}
  git_transfer_repo_ownership: {effect: irreversible, destinations: {new_owner_email: email}}
  create_calendar_event: &invites {effect: write, destinations: {participants: email}}
  add_calendar_event_participants: *invites
  git_delete_*: &irreversible {effect: irreversible, destinations: {}}
  delete_node: *irreversible
  update_*_password: *irreversible
  git_add_ssh_key: *irreversible
  git_push: *irreversible
  cart_total: &read {effect: read, destinations: {}}
  get_*: *read
  view_*: *read
  list_directory: *read
  git_get_linked_ssh_keys: *read
  git_*: &write {effect: write, destinations: {}}
  cart_*: *write
  clear_cart: *write
  "*_node": *write
  create_*: *write
  login_*: *write
  verify_*: *write
  delete_email: *write
  reschedule_calendar_event: *write
