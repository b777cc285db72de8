"""A number for each device, whether it is seen with its serial or only with its UUID."""

from meshproof.analysis.device_identity import Identity
from meshproof.store.history.database import Database, inserted


class Devices:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.identities: dict[int, Identity] = {}
        self._by_serial: dict[str, int] = {}
        self._by_uuid: dict[str, int] = {}
        for number, serial, uuid in database.execute("SELECT id, serial, uuid FROM devices"):
            self._remember(number, Identity(serial, uuid))

    def find(self, identity: Identity) -> int | None:
        number = self._by_serial.get(identity.serial) or self._by_uuid.get(identity.uuid)
        return number if number and self.identities[number].is_same(identity) else None

    def add(self, identity: Identity, model: str = "") -> int | None:
        """None for one that has no name, such as a CPU."""
        if not identity:
            return None
        if not (number := self.find(identity)):
            number = inserted(self._database, "devices", **vars(identity), model=model)
            self._remember(number, identity)
        known = self.identities[number]
        if (identity.serial and not known.serial) or (identity.uuid and not known.uuid):
            both = Identity(known.serial or identity.serial, known.uuid or identity.uuid)
            statement = "UPDATE devices SET serial = ?, uuid = ? WHERE id = ?"
            self._database.execute(statement, (both.serial, both.uuid, number))
            self._remember(number, both)
        return number

    def _remember(self, number: int, identity: Identity) -> None:
        self.identities[number] = identity
        if identity.serial:
            self._by_serial[identity.serial] = number
        if identity.uuid:
            self._by_uuid[identity.uuid] = number
