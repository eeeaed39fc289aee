"""Masks what was stored under an earlier MASKING_VERSION. Its source files may be gone."""

from traces_core.ingest.masking import RECORDER_SOURCE, mask_recorder_file
from traces_core.ingest.stored_records import decode_records
from traces_core.ingest.transaction import IngestTransaction
from traces_core.ledger import stored_text
from traces_core.model.credentials import find_keyword_indexes
from traces_core.sources.registry import load_source


def mask_stored_records(transaction: IngestTransaction) -> None:
    """Replace the body of each record that has a credential, and mark its groups as changed."""
    for file in transaction.files.by_id.values():
        source, masked_bodies = load_source(file.source), []
        for rows in stored_text.iter_record_batches(transaction.connection, file.id):
            for index in find_keyword_indexes([body for _, body in rows]):
                record_id, body = rows[index]
                if (masked_body := decode_records(source, [body])[0].encode_masked()) != body:
                    masked_bodies.append((record_id, masked_body))
        if masked_bodies:
            transaction.records.update_bodies(masked_bodies)
            transaction.records.mark_file_changed(file.id)
        if file.source == RECORDER_SOURCE:
            mask_recorder_file(file.path)
