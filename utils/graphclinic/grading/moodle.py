"""Tells whose a Moodle folder is.

Moodle writes `Ada Smith_3_assignsubmission_file` for participant 3 and
`Team A_3_assignsubmission_file` for group 3 (mod/assign/classes/downloader.php). The two numbers
are unrelated, and nothing in the download says which kind it is. Only the roster can tell.
"""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from graphclinic.grading import names
from graphclinic.grading.archives import Parts
from graphclinic.grading.bundles import Bundle
from graphclinic.grading.inventory import File
from graphclinic.grading.roster import PARTICIPANT, Person, Roster


def download_of(file: File) -> Parts:
    """Returns the folder or zip file of the assignment that a file was handed in to."""
    return tuple(takewhile(lambda part: "_assignsubmission_" not in part, file.parts))


def _as_in_a_file_name(name: str) -> str:
    """Applies the changes that Moodle makes to a name in a download."""
    return " ".join(re.sub(r"""[&<>"`|':\\/]""", "", name.replace("_", " ")).split())


def _groups_called(name: str, roster: Roster) -> list[list[Person]]:
    """Returns the members of each group that Moodle would write as `name`."""
    groups = defaultdict(list)
    for person in roster.people:
        for group in person.groups:
            forms = (group, html.escape(group, quote=False))  # Moodle may escape `&` first
            if _as_in_a_file_name(name) in map(_as_in_a_file_name, forms):
                groups[group].append(person)
    return list(groups.values())


def is_participant(bundle: Bundle, person: Person) -> bool:
    """Whether the folder has both the number and the name of this row of the worksheet."""
    if not (bundle.stamp and person.participant and bundle.stamp.id == person.participant):
        return False
    is_blind = re.search(rf"(?:^|-)(?:{PARTICIPANT})\s*$", bundle.name, re.I) is not None
    # Older releases put the group in front of the name, and some sites add the username.
    return is_blind or set(names.plain(person.words)) <= set(names.plain(bundle.label.key))


def people_for_folder(bundle: Bundle, roster: Roster) -> list[Person]:
    """Returns everyone on the roster whose own folder this may be."""
    number = bundle.stamp.id if bundle.stamp else ""
    if not number:
        return []  # only the default group has no number
    if holders := [person for person in roster.people if person.participant == number]:
        # A participant's number is unique on the site, so with another name it is a group's.
        return [person for person in holders if is_participant(bundle, person)]
    identical = [person for person in roster.people if person.words == bundle.label.key]
    return identical or [p for p in roster.people if names.same_spelling(bundle.label.key, p.words)]


def group_members(bundles: Sequence[Bundle], roster: Roster) -> dict[Bundle, list[Person]]:
    """Finds the folders that have a group's name. The list is empty where it is in doubt."""
    folders = [bundle for bundle in bundles if bundle.origin == "Moodle"]
    groups = {bundle: _groups_called(bundle.name, roster) for bundle in folders}
    personal = {bundle for bundle in folders if people_for_folder(bundle, roster)}
    # A group may be named after a person. One download holds only groups or only people, so the
    # other folders decide. A worksheet lists groups only if its assignment is handed in by groups.
    of_people = {bundle.scope for bundle in personal if not groups[bundle]}
    of_groups = {bundle.scope for bundle in folders if groups[bundle] and bundle not in personal}
    is_worksheet = any(person.participant for person in roster.people)
    members = {}
    for bundle in filter(groups.get, folders):
        has_people, has_groups = bundle.scope in of_people, bundle.scope in of_groups
        if bundle in personal and has_people and not has_groups:
            continue
        is_group = bundle not in personal or (not has_people and (has_groups or is_worksheet))
        # A group keeps its number in every assignment, so a second number is another group.
        is_unique = len(groups[bundle]) == sum(b.name == bundle.name for b in folders) == 1
        members[bundle] = groups[bundle][0] if is_group and is_unique else []
    return members
