"""Clients to and from Ax's JSON form, and from its database."""

import json
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.exceptions.storage import JSONEncodeError
from ax.storage.json_store.decoder import object_from_json
from ax.storage.json_store.encoder import object_to_json

from ax_elicit.core.evaluation import Call, Evaluation
from ax_elicit.errors import StorageError, require_extra
from ax_elicit.plugin import compat
from ax_elicit.plugin.attachment import has_run, open_run, store
from ax_elicit.plugin.clients import (
    AnyClient,
    add_calls,
    attach_strategy,
    complete,
    experiment_of,
    kind_of,
)
from ax_elicit.state.deltas import apply_deltas
from ax_elicit.state.versions import KEY, VERSION, check_version

if TYPE_CHECKING:
    from sqlalchemy import Engine

#: Few large frames load faster, but a delta holds the whole frame that a new result is in.
TRIALS_PER_FRAME = 16


def to_snapshot(client: AnyClient) -> dict[str, Any]:
    """Ax's own JSON form, made faster and without rounding the scores.

    Ax would encode a data frame for each trial, at ten decimals, and the whole experiment twice.
    Its reader is content with fewer frames and one experiment.
    """
    experiment = experiment_of(client)
    if has_run(experiment):
        store(experiment, open_run(experiment))
    try:
        snapshot = compat.Internals(client).dataless_snapshot()
    except JSONEncodeError as error:  # as for a runner or a metric of the user's own
        raise StorageError(f"Ax cannot store this experiment: {error!s:.400}") from error
    rows = experiment.data.full_df
    snapshot["experiment"]["data_by_trial"] = {
        int(number): _encode(Data(df=part))
        for number, part in rows.groupby(rows["trial_index"] // TRIALS_PER_FRAME)
    }
    return snapshot | {"_type": kind_of(client)}


def _encode(data: Data) -> dict[str, Any]:
    encoded = object_to_json(OrderedDict({0: data}))
    frame = encoded["value"][0][1]["df"]
    columns = json.loads(frame["value"])
    for name in ("mean", "sem"):
        columns[name] = dict(zip(columns[name], data.full_df[name].tolist(), strict=True))
    frame["value"] = json.dumps(columns)
    return encoded


def from_snapshot(snapshot: dict[str, Any]) -> AnyClient:
    """The client in a parsed file, with the results that arrived after its snapshot was taken."""
    check_version(snapshot.setdefault(KEY, {"version": VERSION}))
    apply_deltas(snapshot)
    unsaved = snapshot.pop(KEY)
    if snapshot["_type"] == "Client":
        client: AnyClient = _told(compat.client_from_snapshot(snapshot), unsaved)
    else:
        from ax.service.ax_client import AxClient

        client = AxClient.from_json_snapshot(snapshot)
    if has_run(experiment := experiment_of(client)):
        open_run(experiment)  # so that a corrupt run fails here
    return client


def decode_experiment(wrapped: dict[str, Any]) -> Experiment:
    """The experiment with all its results, for Ax's loader, which shows us no more of the file."""
    snapshot: dict[str, Any] = {KEY: {"evaluations": {}}, "experiment": wrapped}
    apply_deltas(snapshot)
    client = Client()
    client.set_experiment(object_from_json(snapshot["experiment"]))
    return experiment_of(_told(client, snapshot[KEY]))


def _told(client: Client, unsaved: dict[str, Any]) -> Client:
    for index, evaluation in unsaved.get("evaluations", {}).items():
        complete(client, int(index), Evaluation(**evaluation))
    add_calls(client, [Call(**call) for call in unsaved.get("calls", ())])
    return client


def _location(engine: "Engine") -> str:
    """Names a database, whatever the driver, the password or the spelling of a file's path."""
    url = engine.url
    if url.get_backend_name() != "sqlite":
        query = {key: value for key, value in url.query.items() if key != "password"}
        parts = (url.username, None, url.host, url.port, url.database, query)
        return str(url.create(url.get_backend_name(), *parts))
    with engine.connect() as connection:
        file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    return str(Path(file).resolve()) if file else "a database in memory"


def from_database(url: str, name: str | None) -> AnyClient:
    """The stored experiment `name`, which may be left out if there is only one."""
    require_extra("sql", "Loading from a database", "sqlalchemy", "tabulate")
    from ax.storage.sqa_store import db
    from ax.storage.sqa_store.sqa_classes import SQAExperiment
    from ax.storage.sqa_store.structs import DBSettings
    from sqlalchemy import create_engine, make_url, select
    from sqlalchemy.exc import SQLAlchemyError

    try:
        address = make_url(url)
        if address.get_backend_name() == "sqlite" and not Path(address.database or "").is_file():
            raise StorageError(f"There is no database at {address.database}.")
        engine = create_engine(address)
        with engine.connect() as connection:
            names = list(connection.scalars(select(SQAExperiment.name)))
        wanted = _location(engine)
        engine.dispose()
        connected = wanted if db.SESSION_FACTORY is None else _location(db.get_engine())
    except (SQLAlchemyError, ImportError) as error:
        cause = getattr(error, "orig", None) or error
        raise StorageError(f"Cannot read experiments from the database: {cause}") from None
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        raise StorageError(f"Pass name= as one of the database's experiments: {names}.")
    if connected != wanted:  # Ax would silently read the first, and switching would mix their rows
        raise StorageError(
            f"Cannot load from {wanted}: Ax keeps one database connection for the whole process, "
            f"and it is to {connected}. Load this run in another process."
        )
    db.init_engine_and_session_factory(url=url)
    client = Client.load_from_database(str(name), StorageConfig(url=url))
    if not has_run(experiment := experiment_of(client)):
        return client
    if compat.Internals(client).strategy is None:  # Ax would choose one that cannot write
        attach_strategy(client)
    if open_run(experiment).setup.client == "Client":
        return client
    from ax.service.ax_client import AxClient

    service = AxClient(compat.Internals(client).strategy, db_settings=DBSettings(url=url))
    compat.Internals(service).set_experiment(experiment)
    return service
