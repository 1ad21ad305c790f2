"""From verdicts to findings: what confirms a suspicion, what changes a finding, and what clears it.

Only observations move a track. Skips, restarts and the passing of time leave it as it is.
"""

from msgspec.structs import replace

from lanewatch.detect import series, sharing
from lanewatch.detect.checks.base import Check, Clean, NodeView
from lanewatch.detect.explanations import BURN_SUBJECT, Explainer, consequences, explainer
from lanewatch.detect.policy import LONGEST_STEP_SECONDS, Confirmation
from lanewatch.detect.wording import with_evidence, worded
from lanewatch.model.finding import SEVERITY_RANK, Change, Finding, Severity, Symptom, gap
from lanewatch.model.readings import WINDOW
from lanewatch.model.state import GpuState, Recurrence, Track
from lanewatch.units import DAY, HOUR, format_duration

# A finding takes a milder severity or another kind once this many symptoms in a row have that.
_SYMPTOMS_KEPT = 6
# A finding's words are labels in Prometheus, so they change only when its figure moves this far, or with its
# cause. That is looked for again each time that the finding's age doubles, and at least this often.
_REWORDING_GAP, _REWORDING_SECONDS = 0.1, 2 * HOUR
# A fault that comes and goes must stay away this many times as long as it ever has.
_PAUSES = 3
# Each relapse makes the next clearing this much longer, as routers damp a flapping route.
_DAMPING, _MOST_DAMPING = 4, 64
_RELAPSE_SECONDS = 7 * DAY
# A fault that is back this soon must then stay away for so many times its pause.
_REGULAR_SECONDS, _OUTLASTING = 36 * HOUR, 1.5


def advance(
    gpu: GpuState, check: Check, verdict: Symptom | Clean, node: NodeView, now: float
) -> list[Change]:
    subject, rule = check.subject, check.rule
    marks, track = _mark(gpu, subject, rule, isinstance(verdict, Symptom), now), gpu.tracks.get(subject)
    if isinstance(verdict, Clean):
        if track and track.explained and sharing.carrier(track.explained.hop, subject, gpu, node):
            # A shared link's fault ends for all at once.
            track.symptoms = []
            return []
        if not (
            track and (verdict.withdraws or _recovered(track, verdict, rule, gpu.relapses(subject), now))
        ):
            return []
        for other in sharing.carried(subject, gpu, node) if track.finding else ():
            if other.tracks[subject].explained:
                del other.tracks[subject]
        for slowed in gpu.tracks.keys() & consequences(subject):
            if (low := gpu.tracks[slowed].explained) and low.reading and low.severity != "info":
                gpu.doubts[slowed] = (
                    "a reading was low with a fault that has ended, and has not been taken since"
                )
        return close(gpu, subject, now, repaired=not verdict.withdraws, spared=BURN_SUBJECT)

    track = track or gpu.tracks.setdefault(subject, _begin(gpu, check, now))
    # Symptoms with clean verdicts between them leave a hole in the marks.
    _take_in(track, verdict, rule, intermittent=verdict.intermittent or bool(marks & (marks + 1)))
    if (symptom := _confirmed(track, rule, marks, now)) is None:
        return []
    if SEVERITY_RANK[track.least_severity] > SEVERITY_RANK[symptom.severity]:
        symptom = replace(symptom, severity=track.least_severity)
    symptom = _kept_critical(track, symptom, now)

    def finding(since: float) -> Finding:
        track.worded_at, old = now, track.finding
        if old and 1 - symptom.loss < (1 - _REWORDING_GAP) * (1 - gap(old.observed, old.expected)):
            track.deepened = max(track.since, *track.deepened or (), now - DAY), now
        return worded(check, symptom, gpu, node, since)

    if cause := explainer(gpu, subject, symptom, node):
        if track.explained and track.explained.severity == symptom.severity:
            return []
        changes = _changes(track.finding, None, now)
        track.finding, track.explained, track.variant = None, finding(track.since), symptom.variant
        return changes + _add_evidence(cause, subject, track.explained, now)

    old, track.explained = track.finding, None
    if old and _alike(symptom, old):
        moved = gap(symptom.observed, old.observed) > _REWORDING_GAP or symptom.hop != old.hop
        # An info finding pages nobody, so its words can follow its variant. A reading's is only a row.
        moved |= old.severity == "info" and not symptom.reading and symptom.variant != track.variant
        if moved or abs(now - track.worded_at) > min(track.worded_at - track.since, _REWORDING_SECONDS):
            new = finding(old.since)
            if moved or (new.cause, new.next_step) != (old.cause, old.next_step):
                track.finding, track.variant = new, symptom.variant
        return []
    if old and not _graver(symptom, old):
        seen = (replace(s, severity=_gravest(s.severity, track.least_severity)) for s in track.symptoms)
        if len(track.symptoms) < _SYMPTOMS_KEPT or any(_alike(each, old) for each in seen):
            return []
        if old.severity == "critical" and symptom.severity != "critical":
            track.critical_until = now
    track.finding, track.variant = finding(track.since), symptom.variant
    return _changes(old, track.finding, now)


def close(
    gpu: GpuState, subject: str, now: float, *, repaired: bool = False, spared: str = ""
) -> list[Change]:
    """What it explained ends with it, but for the `spared` subject."""
    track = gpu.tracks.pop(subject, None)
    if not track or not track.finding:
        return []
    past = gpu.recurrences.pop(subject, None) or Recurrence()
    if track.finding.severity == "info":
        if past.cleared:
            gpu.recurrences[subject] = replace(past, marks=0)
    else:
        if repaired:
            gpu.recurrences[subject] = Recurrence(cleared=past.cleared + 1, cleared_at=now)
        # The figures of a fault that is over must not be held against the GPU again.
        series.forget(gpu, (subject, *consequences(subject)))
    for other in consequences(subject):
        if other != spared and other in gpu.tracks and gpu.tracks[other].explained:
            del gpu.tracks[other]
    return _changes(track.finding, None, now)


def place_failed_burn(gpu: GpuState, node: NodeView, now: float) -> list[Change]:
    """It is evidence while a finding that had begun by then explains it, and otherwise a finding itself."""
    track = gpu.tracks[BURN_SUBJECT]
    if track.explained and not any(BURN_SUBJECT in other.joined for other in gpu.tracks.values()):
        track.finding, track.explained = track.explained, None
        return _changes(None, track.finding, now)
    if not (finding := gpu.fault_about(BURN_SUBJECT)):
        return []
    cause = explainer(gpu, BURN_SUBJECT, track.symptoms[-1], node)
    if not cause or gpu.tracks[cause.subject].since > track.since:
        return []
    track.finding, track.explained = None, finding
    return _changes(finding, None, now) + _add_evidence(cause, BURN_SUBJECT, finding, now)


def suspected(track: Track) -> bool:
    """Whether the latest symptom is worse than anything that has been reported."""
    return bool(track.symptoms) and (not track.reported or _graver(track.symptoms[-1], track.reported))


def recovering(track: Track) -> bool:
    return track.clean_streak > 0 and track.finding is not None and track.finding.severity != "info"


def _mark(gpu: GpuState, subject: str, rule: Confirmation, sick: bool, now: float) -> int:
    past = gpu.recurrences.pop(subject, None) or Recurrence()
    if (rule.raise_after or 0) > 1:
        past.marks = (past.marks << 1 | sick) % (1 << WINDOW)
    if subject not in gpu.tracks and abs(now - past.cleared_at) > _RELAPSE_SECONDS:
        past.cleared = 0
    if past.marks or past.cleared:
        gpu.recurrences[subject] = past
    return past.marks


def _begin(gpu: GpuState, check: Check, now: float) -> Track:
    """A fault that is back within a day or so may keep the hours of a room or a job."""
    # The wait is long, so `check --thorough` must be able to end it.
    is_back = gpu.relapses(check.subject) and check.rule.proof_after and gpu.device_class == "gpu"
    pause = now - gpu.recurrences[check.subject].cleared_at if is_back else 0
    return Track(since=now, clear_seconds=_OUTLASTING * pause if pause < _REGULAR_SECONDS else 0)


def _take_in(track: Track, symptom: Symptom, rule: Confirmation, intermittent: bool) -> None:
    if symptom.severity != "info":
        track.under_load |= symptom.under_load
        if intermittent or recovering(track):
            track.clear_after = max(track.clear_after, WINDOW, _PAUSES * track.clean_streak)
            if rule.clear_seconds:
                track.clear_seconds = max(track.clear_seconds, _PAUSES * track.clean_seconds)
    track.clean_streak, track.clean_seconds, track.clean_at, track.brief = 0, 0.0, None, symptom.brief
    if track.finding and track.finding.recovery:
        track.finding = replace(track.finding, recovery=None)
    track.symptoms = [*track.symptoms, symptom][-_SYMPTOMS_KEPT:]


def _confirmed(track: Track, rule: Confirmation, marks: int, now: float) -> Symptom | None:
    """It takes `raise_after` symptoms in a row, or twice as many among the recent verdicts."""
    symptoms, needed = track.symptoms, rule.raise_after
    if symptoms[-1].confirmed or needed is None:
        return symptoms[-1] if symptoms[-1].confirmed else None
    in_a_row = len(symptoms) >= min(needed, _SYMPTOMS_KEPT)
    if abs(now - track.since) < rule.raise_seconds or not (in_a_row or marks.bit_count() >= 2 * needed):
        return None
    # The middle one, or the milder of the two there.
    ranked = sorted(symptoms[-needed:], key=lambda symptom: (SEVERITY_RANK[symptom.severity], symptom.loss))
    return ranked[(len(ranked) - 1) // 2]


def _kept_critical(track: Track, symptom: Symptom, now: float) -> Symptom:
    """A finding that eased and turned critical again has relapsed, and must not page at each swing."""
    if track.critical_until and symptom.severity == "critical":
        track.critical_until = now + _REGULAR_SECONDS
    return replace(symptom, severity="critical") if now < track.critical_until else symptom


def _add_evidence(holder: Explainer, subject: str, explained: Finding, now: float) -> list[Change]:
    track = holder.gpu.tracks[holder.subject]
    old = track.finding
    assert old
    track.least_severity = _gravest(track.least_severity, explained.severity)
    track.joined = sorted({*track.joined, subject})
    new = with_evidence(old, holder.subject, explained, subject)
    track.finding = replace(new, severity=_gravest(old.severity, explained.severity))
    return _changes(old, track.finding, now) if track.finding.severity != old.severity else []


def _recovered(track: Track, clean: Clean, rule: Confirmation, relapses: int, now: float) -> bool:
    if not (finding := track.finding):
        return True
    # Rest is no repair.
    if track.under_load and not (clean.under_load or clean.proves):
        track.symptoms, track.clean_at = [], None
        note = "It showed under load, so only a job or `sudo lanewatch check --thorough` can clear it."
        track.finding = replace(finding, recovery=finding.recovery or note)
        return False
    track.symptoms, track.clean_streak = [], track.clean_streak + 1
    track.clean_seconds += min(max(0.0, now - (track.clean_at or now)), LONGEST_STEP_SECONDS)
    track.clean_at = now
    # Where one observation is proof, as the driver's own word is, there is nothing to wait for.
    if rule.clear_after == 1 or (clean.proves and track.clean_streak >= rule.proof_after):
        return True
    damping = 1 if finding.severity == "info" else min(_DAMPING**relapses, _MOST_DAMPING)
    count = max(rule.clear_after * max(damping, 1 + track.brief), track.clear_after)
    seconds = max(rule.clear_seconds * damping, track.clear_seconds * (finding.severity != "info"))
    wanting = [f"{track.clean_streak} of the {count} clean readings"] if track.clean_streak < count else []
    if track.clean_seconds < seconds:
        wanting.append(f"{format_duration(track.clean_seconds)} of the {format_duration(seconds)}")
    track.finding = replace(finding, recovery=f"It has had {' and '.join(wanting)} that will clear it.")
    return not wanting


def _changes(old: Finding | None, new: Finding | None, now: float) -> list[Change]:
    cleared = [Change(time=now, state="cleared", finding=replace(old, recovery=None))] if old else []
    return [*cleared, Change(time=now, state="raised", finding=new)] if new else cleared


def _gravest(first: Severity, second: Severity) -> Severity:
    return max(first, second, key=SEVERITY_RANK.__getitem__)


def _graver(symptom: Symptom, finding: Finding) -> bool:
    return SEVERITY_RANK[symptom.severity] > SEVERITY_RANK[finding.severity]


def _alike(symptom: Symptom, finding: Finding) -> bool:
    same_subject = symptom.kind == finding.kind and symptom.reading == finding.reading
    return same_subject and symptom.severity == finding.severity
