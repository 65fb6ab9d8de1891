from .client.client import Client as Client
from .client.client import connect as connect
from .errors import BrokerError as BrokerError
from .errors import UnavailableError as UnavailableError
from .kafka.security import Security as Security
from .local_broker.broker import LocalBroker as LocalBroker
from .worker.service import running_worker as running_worker
