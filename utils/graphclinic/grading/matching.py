"""Finds the people on the roster whom a name or a platform's id may mean."""

import re
from collections.abc import Callable, Sequence

from graphclinic.grading import moodle, names
from graphclinic.grading.bundles import Bundle
from graphclinic.grading.names import Label, Words
from graphclinic.grading.roster import Person, Roster


def _without_remarks(words: Words, people: Sequence[Person]) -> Words:
    """Leaves out `final`, `cs101` and the like, unless someone on the roster has that name."""
    remarks = set(filter(names.is_remark, words))
    for person in people if remarks else ():
        remarks -= set(person.words)
    return tuple(word for word in words if word not in remarks)


def people_called(label: Label, people: Sequence[Person]) -> list[Person]:
    """Returns everyone whom a typed name may mean. The name is settled if that is one person."""
    words = _without_remarks(label.key, people)
    unpadded = tuple(word.lstrip("0") for word in label.key)
    # Inside a longer name, a short number or a first name that serves as a login proves nothing.
    ids = {run for run in names.runs(unpadded) if re.match(r"(?=.*\d).{4}", "".join(run))}
    with_id = [person for person in people if person.identifiers & ids]
    words = tuple(w for w in words if not any((w.lstrip("0"),) in p.identifiers for p in with_id))
    tests: list[Callable[[Person], bool]] = [
        lambda p: words == p.words or bool({words, unpadded} & p.identifiers),
        lambda p: names.same_spelling(words, p.words),
    ]
    if not names.is_everyday(words):  # anyone may call a file `my_lab1`, not only My Nguyen
        tests.append(lambda p: set(names.plain(words)) <= set(names.plain(p.words)))
    with_name = next((fit for test in tests if words and (fit := list(filter(test, people)))), [])
    # An id chooses among namesakes, but it does not overrule another person's name.
    if len(with_id) == 1 and with_id[0] in with_name:
        return with_id
    return list(dict.fromkeys(with_id + with_name))


def people_for(bundle: Bundle, roster: Roster) -> list[Person]:
    if bundle.origin == "nobody":
        return []
    stamp, people = bundle.stamp, roster.people
    if stamp is None:
        return people_called(bundle.label, people)
    if stamp.platform == "Moodle":
        return moodle.people_for_folder(bundle, roster)
    if stamp.platform == "Canvas" and roster.from_canvas:
        return [person for person in people if person.id == stamp.id]
    if stamp.platform == "Blackboard":
        login = names.words(stamp.id.lstrip("0"))
        if same := [person for person in people if login in person.identifiers]:
            return same
        people = tuple(person for person in people if not person.login)
    called = people_called(Label(stamp.full_name or bundle.name), people)
    return [person for person in called if stamp.id in (person.id, person.number)] or called


def resembles(bundle: Bundle, person: Person) -> bool:
    """Whether the name holds this person's name and more. That is a hint, and never a match."""
    return set(names.plain(person.words)) < set(names.plain(bundle.label.key))
