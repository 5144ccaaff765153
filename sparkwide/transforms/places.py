"""Says where a job keeps its timelines, and removes those that no later run needs."""

from sparkwide.online.timeline import FOLDER, TimelineManifest
from sparkwide.storage import dates, ownership
from sparkwide.storage.location import Location
from sparkwide.storage.workdir import Workdir, store_of_days
from sparkwide.transforms.context import Context


def workdir_folder(context: Context) -> Location:
    return context.scratch or Workdir.of(context.job.workdir).timelines


def daily_folder(context: Context) -> Location | None:
    """Returns the folder in which a daily job's runs hand their timelines of events on, each at DATE/DEFINITION."""
    store = store_of_days(context.job.workdir, context.job.as_of)
    return store / FOLDER if store else None


def prune(context: Context, *others: Context) -> None:
    """Removes what the run has not used, except for the day before's, from which a rerun of today starts."""
    used = {timeline.root for own in (context, *others) for timeline in own.timelines.values()}
    stale = [folder for folder in workdir_folder(context).children() if folder not in used]
    if store := daily_folder(context):
        today, days = context.job.as_of or "", {x.name: x for x in store.children() if dates.end_of(x.name)}
        earlier = [date for date in dates.in_order(days) if dates.is_before(date, today.replace("/", "-"))]
        stale += [folder for date in earlier[:-1] for folder in days[date].children()]
    for folder in stale:
        if (folder / TimelineManifest.FILE).exists():
            ownership.remove(folder, TimelineManifest.FILE)
        if not folder.parent.files():
            folder.parent.delete()
