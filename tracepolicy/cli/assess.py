"""`tracepolicy assess` puts a policy's questions about calls to a model, and saves the answers as records."""

import time
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import print_data, print_lines, warn
from tracepolicy.cli.option_types import Parsed, count_type, duration_type
from tracepolicy.cli.options import traces_options
from tracepolicy.cli.output import write_document
from tracepolicy.cli.policy_options import several_policies
from tracepolicy.model.errors import Error
from tracepolicy.model.statuses import UNVERIFIED, exit_status
from tracepolicy.model.text import counted, printable
from tracepolicy.support.durations import SECOND

if TYPE_CHECKING:
    from tracepolicy.assessing.answers import AnswersFile
    from tracepolicy.assessing.asking import Assessor
    from tracepolicy.assessing.endpoint import RequestForm
    from tracepolicy.assessing.spending import SpendingLedger
    from tracepolicy.auditing.audit import Audit
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.policy import Policy

_DEFAULT_TOKENS = 1_000_000
_LONGEST_REST = 600  # seconds before a follower tries again what it could not finish


def _amount(text: str) -> Decimal:
    from tracepolicy.policy.fields import amount

    try:
        return amount(text)
    except ValueError:
        raise ValueError(f"`{text}` is not a number of zero or more, such as 2.50") from None


@click.command(short_help="Put a policy's questions about calls to a model.")
@several_policies("-p", "--policy", "policy", required=True, help="A policy with `questions`, or a folder of policies.")
@click.option(
    "--endpoint",
    metavar="URL",
    envvar="TRACEPOLICY_ASSESS_ENDPOINT",
    help="An OpenAI-compatible API, up to its /v1. Its key is read from TRACEPOLICY_ASSESS_KEY.",
)
@click.option("--model", metavar="NAME", envvar="TRACEPOLICY_ASSESS_MODEL", help="The model to ask.")
@click.option(
    "--answers",
    type=click.Path(dir_okay=False, path_type=Path),
    default="answers.jsonl",
    show_default=True,
    help="The file that answers are added to.",
)
@click.option("--send", metavar="URL", help="Also send answers to this sidecar, with TRACEPOLICY_SEND_TOKEN.")
@click.option("--follow", is_flag=True, help="Keep asking about new calls in a sidecar's store.")
@click.option(
    "--interval", type=duration_type(), default="5s", show_default=True, help="How often --follow looks for new calls."
)
@click.option(
    "--max-tokens",
    type=count_type(0),
    help=f"The cap in tokens, on all runs with these --answers.  [default: {_DEFAULT_TOKENS}, without --max-cost]",
)
@click.option("--max-cost", type=Parsed("amount", _amount), help="The cap in money, by the policy's `prices`.")
@click.option("--per", type=duration_type(), help="Apply the cap to any period of this length, such as 1d.")
@click.option(
    "--answer-tokens",
    type=count_type(1),
    default=200,
    show_default=True,
    help="The most tokens in one reply. A reasoning model needs more.",
)
@click.option(
    "--concurrency", type=count_type(1, 64), default=4, show_default=True, help="How many requests to send at a time."
)
@click.option(
    "--timeout",
    type=duration_type(bare_seconds=True),
    default="60s",
    show_default=True,
    help="How long to wait for a reply.",
)
@click.option("--dry-run", is_flag=True, help="Print the body of each request, and send and write nothing.")
@traces_options
def assess(
    *,
    policy: tuple[str, ...],
    endpoint: str | None,
    model: str | None,
    answers: Path,
    send: str | None,
    follow: bool,
    interval: int,
    max_tokens: int | None,
    max_cost: Decimal | None,
    per: int | None,
    answer_tokens: int,
    concurrency: int,
    timeout: int,
    dry_run: bool,
    traces: "Traces",
) -> None:
    """Ask a model the policy's `questions`, and save its answers for rules to read.

    The model sees the user's messages and the call, redacted, unless a question says otherwise. Only what has no
    answer yet is asked. Give `audit` the file of answers beside the traces.

    Exits with 2 for damaged input, or an endpoint or a sidecar that does not work; else 3 if a call in the sample has
    no answer, or there is no call; else 0. An answer of no is for a rule to judge, and changes nothing here.

    \b
    Examples:
      tracepolicy assess -p policy.yaml --model NAME --dry-run traces/
      tracepolicy assess -p policy.yaml --endpoint http://127.0.0.1:8080/v1 --model NAME traces/
      tracepolicy assess -p policy.yaml --follow --send http://127.0.0.1:4318 --max-cost 5 --per 1d data/
    """
    from tracepolicy.assessing.addresses import PostAddress
    from tracepolicy.assessing.answers import AnswersFile
    from tracepolicy.assessing.asking import Assessor, load_asking
    from tracepolicy.assessing.endpoint import KEY, ModelEndpoint, RequestForm
    from tracepolicy.assessing.sending import TOKEN, AnswerSender
    from tracepolicy.assessing.spending import SpendingCap, SpendingLedger, price_of
    from tracepolicy.store.layout import is_store

    if not dry_run and not (endpoint and model):
        raise click.UsageError("name the model to ask with --endpoint and --model, or try --dry-run")
    if follow and (dry_run or traces.until or len(traces.sources) != 1 or not is_store(traces.sources[0])):
        raise click.UsageError("--follow takes one store, such as data/, and neither --dry-run nor --until")
    if answers == Path("-") or (answers.exists() and not answers.is_file()) or not answers.parent.is_dir():
        raise click.BadParameter("name a file in a folder that exists", param_hint="--answers")
    policies, form = load_asking(policy), RequestForm(model or "MODEL", answer_tokens)
    cap = SpendingCap(_DEFAULT_TOKENS if max_tokens is None and max_cost is None else max_tokens, max_cost, per)
    price = price_of(form.model, policies, is_needed=max_cost is not None)
    saved, ledger = AnswersFile(answers), SpendingLedger(answers.resolve(), cap, price)
    if dry_run:
        raise click.exceptions.Exit(_dry_run(traces, policies, form, saved, ledger))
    address = PostAddress.of("--endpoint", endpoint or "", "/chat/completions", KEY)
    sender = None if send is None else AnswerSender(PostAddress.of("--send", send, "/v1/logs", TOKEN))
    if sender:
        sender.check()
        if sender.trouble and not follow:
            raise Error(f"{sender.trouble}; check --send")
    with ExitStack() as held:
        for kept in (saved, ledger):
            held.callback(kept.journal.close)
            kept.journal.open()
            kept.load()
        assessor = Assessor(ModelEndpoint(address, form, ledger, timeout / SECOND), saved, sender, concurrency)
        status = _follow(traces, policies, assessor, interval / SECOND) if follow else _once(traces, policies, assessor)
    raise click.exceptions.Exit(status)


def _warn_about_input(audit: "Audit") -> None:
    from tracepolicy.reports.notes import folded

    suspected = sum(each.account.suspected_calls for each in audit.members)
    unread = [f"nothing is asked about {counted(suspected, 'suspected call')}; `audit` says more"] if suspected else []
    for note in (*unread, *folded(list(audit.notes), "`audit --all`")):
        warn(f"warning: {note}")
    for problem in audit.input_problems:
        warn(f"error: {problem}")


def _dry_run(
    traces: "Traces", policies: list["Policy"], form: "RequestForm", saved: "AnswersFile", ledger: "SpendingLedger"
) -> int:
    from tracepolicy.assessing.asking import Assessment
    from tracepolicy.assessing.planning import plan
    from tracepolicy.assessing.prompts import messages_for
    from tracepolicy.assessing.selecting import read_questions
    from tracepolicy.assessing.spending import Spent
    from tracepolicy.reports.assessment import cap_in_words, headline, unanswered_items

    saved.load()
    ledger.load()
    questions, audit = read_questions(traces, policies)
    made, most = plan(questions, saved), Spent()
    for each in made.to_ask:
        body = form.body(messages_for(each.question, each.record()))
        most += Spent.on(form.most_used(body), ledger.price)
        print_data([body, "\n"])
    _warn_about_input(audit)
    others = Assessment(made.outcomes)
    warn(f"DRY RUN  {counted(len(made.to_ask), 'request')}, of at most {most}, and any retries")
    warn(cap_in_words(ledger))
    if made.outcomes:
        warn(f"Not asked: {headline(others)}.")
    for item in unanswered_items(others):
        warn(f"  {item.text}")
    return exit_status(damaged=audit.input_problems, unverified=others.unanswered or not audit.summary.calls)


def _once(traces: "Traces", policies: list["Policy"], assessor: "Assessor") -> int:
    from tracepolicy.assessing.selecting import read_questions
    from tracepolicy.reports.assessment import assessment_document

    questions, audit = read_questions(traces, policies)
    _warn_about_input(audit)
    done, sender = assessor.assess(questions, traces.progress), assessor.sender
    if traces.progress:
        traces.progress("", 0, 0)
    notes = [f"The answers are in {assessor.saved.journal.path}."]
    errors = [done.stopped_by] if done.stopped_by else []
    if sender and not done.stopped_by:
        sender.send(now=True)
    if sender:
        notes.append(f"Sent {counted(sender.sent, 'record')} to {sender.address.url}.")
    if sender and sender.unsent and sender.trouble:
        errors.append(Error(f"{sender.trouble}; the next run sends the {counted(sender.unsent, 'record')} left"))
    status = exit_status(damaged=errors or audit.input_problems, unverified=done.unanswered or not audit.summary.calls)
    names = [question.id for each in policies for question in each.questions]
    report = assessment_document(done, names, notes, assessor.endpoint.ledger, is_whole=not status)
    write_document(report, "text", None)
    for error in errors:
        warn(f"error: {error}")
    return status


def _follow(traces: "Traces", policies: list["Policy"], assessor: "Assessor", interval: float) -> int:
    """Ask about a store's calls until an interrupt, a refusal, or a cap that no time will renew."""
    from tracepolicy.assessing.endpoint import EndpointUnavailable
    from tracepolicy.assessing.following import StoreFollower
    from tracepolicy.assessing.planning import ALREADY, OVER_CAP
    from tracepolicy.reports.assessment import cap_in_words, headline, spending_in_words, unanswered_items
    from tracepolicy.support.retries import backoff

    store, ledger, sender = Path(str(traces.sources[0])), assessor.endpoint.ledger, assessor.sender
    follower = StoreFollower(store, policies, traces.scope, lambda text: warn(f"warning: {text}"))
    print_lines([printable(f"Following {store}. {cap_in_words(ledger)}")])
    unfinished: set[str] = set()
    tries, next_try, trouble = 0, 0.0, None
    while True:
        if unfinished and time.monotonic() >= next_try:
            follower.again(unfinished)
            unfinished, tries = set(), tries + 1
        for questions in follower.look():
            done = assessor.assess(questions)
            if done.outcomes.total() > done.count(ALREADY):
                reasons = [f"  {item.text}" for item in unanswered_items(done)]
                print_lines(map(printable, [f"{headline(done)}. {spending_in_words(ledger)}", *reasons]))
            if done.stopped_by and not isinstance(done.stopped_by, EndpointUnavailable):
                raise done.stopped_by
            if done.stopped_by:
                warn(f"warning: {done.stopped_by}; it will be tried again")
            if done.count(OVER_CAP) and not ledger.cap.per:
                warn("error: the cap is reached, and without --per it is never renewed")
                return UNVERIFIED
            if done.unfinished and not unfinished:
                next_try = time.monotonic() + backoff(tries + 1, 4 * interval, _LONGEST_REST)
            unfinished |= done.unfinished
        tries = tries if unfinished else 0
        if sender:
            sender.send()
            if sender.trouble and sender.trouble != trouble:
                warn(f"warning: {sender.trouble}; answers are saved, and will be sent later")
            trouble = sender.trouble
        time.sleep(interval)
