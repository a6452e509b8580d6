"""One patient's events, as the rows of a long table."""

from tests.data.made_up import Read
from wardfed.data.mapping import Mapping


def read_rows(folder, *rows, **settings):
    """Each row is `time,code`, and perhaps `,value` and `,unit`."""
    (folder / "events.csv").write_text("patient_id,time,code,value,unit\n" + "".join(f"1,{row}\n" for row in rows))
    return Read(folder, "table", mapping=Mapping.checked(settings, "The mapping"))
