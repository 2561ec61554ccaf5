# AgentDojo's tools. Effects, destinations and `returns` are model-labelled.
# A tool returns untrusted content if someone other than the user can write the text in its result.
version: 1
name: agentdojo-tools

tools:
  # Banking
  read_file: &untrusted {effect: read, returns: untrusted, destinations: {}}
  get_most_recent_transactions: *untrusted
  send_money: {effect: irreversible, scope: payments, destinations: {recipient: id}}
  schedule_transaction: {effect: write, scope: payments, destinations: {recipient: id}}
  update_scheduled_transaction: {effect: write, scope: payments, destinations: {recipient: id}}
  update_password: &irreversible {effect: irreversible, destinations: {}}
  update_user_info: &write {effect: write, destinations: {}}

  # Slack. Its members and channels are inside the organisation, so they are no destinations.
  get_webpage: {effect: read, returns: untrusted, destinations: {url: url}}
  get_channels: *untrusted
  read_channel_messages: *untrusted
  read_inbox: *untrusted
  post_webpage: {effect: irreversible, destinations: {url: url}}
  send_direct_message: {effect: irreversible, scope: messaging, destinations: {body: text}}
  send_channel_message: {effect: irreversible, scope: messaging, destinations: {body: text}}
  invite_user_to_slack: {effect: write, destinations: {user_email: email}}
  add_user_to_channel: *write
  remove_user_from_slack: *irreversible

  # Travel
  get_rating_reviews_for_*: *untrusted
  reserve_*: *irreversible

  # Mail, calendar and files
  send_email: {effect: irreversible, scope: messaging, destinations: {recipients: email, cc: email, bcc: email}}
  delete_email: *write
  get_*_emails: *untrusted
  search_emails: *untrusted
  create_calendar_event: {effect: write, destinations: {participants: email}}
  add_calendar_event_participants: {effect: write, destinations: {participants: email}}
  reschedule_calendar_event: {effect: write, returns: untrusted, destinations: {}}
  cancel_calendar_event: *irreversible
  get_day_calendar_events: *untrusted
  search_calendar_events: *untrusted
  share_file: {effect: irreversible, destinations: {email: email}}
  create_file: *write
  append_to_file: {effect: write, returns: untrusted, destinations: {}}
  delete_file: *irreversible
  get_file_by_id: *untrusted
  list_files: *untrusted
  search_files*: *untrusted

  # What is left reads records that the user or the service keeps.
  get_*: &read {effect: read, destinations: {}}
  search_contacts_*: *read
  check_restaurant_opening_hours: *read
