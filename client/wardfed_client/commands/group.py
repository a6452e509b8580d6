"""`wardfed site`, with its commands in the order in which a hospital meets them."""

from wardfed.terminal.options import command_group
from wardfed_client.commands import baseline, ledger, records, setup, studies

app = command_group("Set up and run a hospital's site, and decide what it does.")
app.command()(setup.init)
app.command()(setup.trust)
app.command()(setup.renew)
app.command()(records.check)
app.command()(setup.run)
app.command()(setup.health)
app.command()(studies.status)
app.command()(studies.studies)
app.command()(studies.approve)
app.command()(studies.decline)
app.command()(studies.withdraw)
app.command()(ledger.budget)
app.command()(ledger.audit)
app.command()(baseline.baseline)
app.command()(records.finetune)
