"""Locate the Java runtime and the jars that run Apache Kafka, and download them if they are missing."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from topclass.atomic import write_atomically
from topclass_streams.errors import BrokerError

KAFKA_VERSION = "4.3.2"
_MAVEN_COORDINATES = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_MIN_JAVA_VERSION = 17


def build_java_command(on_message: Callable[[str], None]) -> list[str]:
    """Return `java -cp JARS`. `on_message` is called before each download."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "topclass"
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / "kafka.lock"):
        java = _ensure_java(cache_directory, on_message)
        return [java, "-cp", os.pathsep.join(_ensure_jars(cache_directory, on_message))]


def _ensure_java(cache_directory: Path, on_message: Callable[[str], None]) -> str:
    prefix = cache_directory / "java"
    completion_marker = prefix / "complete"
    cached_java = str(prefix / "lib" / "jvm" / "bin" / "java")
    java_home = os.environ.get("JAVA_HOME")
    for candidate in (
        java_home and f"{java_home}/bin/java",
        "java",
        completion_marker.exists() and cached_java,
    ):
        if candidate and (java := shutil.which(candidate)) and _read_java_version(java) >= _MIN_JAVA_VERSION:
            return java
    on_message(
        f"Found no Java {_MIN_JAVA_VERSION} or later. Fetching OpenJDK from conda-forge into {prefix}, once."
    )
    try:
        # The caller's thread may already be running an event loop.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, _install_java(prefix)).result()
    except Exception as error:  # rattler's exceptions have no common base class.
        raise BrokerError(
            f"cannot fetch Java ({error}); check the network, or install Java {_MIN_JAVA_VERSION} or later"
        ) from None
    completion_marker.touch()
    return cached_java


def _read_java_version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    return int(match[1]) if (match := re.search(r'version "(\d+)', banner)) else 0


async def _install_java(prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"], [f"openjdk>={_MIN_JAVA_VERSION}"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


def _ensure_jars(cache_directory: Path, on_message: Callable[[str], None]) -> list[str]:
    classpath_file = cache_directory / f"kafka-{KAFKA_VERSION}.classpath"
    jars = classpath_file.read_text().splitlines() if classpath_file.exists() else []
    if jars and all(map(os.path.exists, jars)):
        return jars
    import jgo

    on_message(f"Fetching Apache Kafka {KAFKA_VERSION} from Maven Central (44 MB), once.")
    try:
        jars = [str(artifact.resolve()) for artifact in jgo.resolve(_MAVEN_COORDINATES)]
    except (OSError, RuntimeError, ValueError) as error:
        raise BrokerError(f"cannot fetch Kafka's jars ({error}); check the network and try again") from None
    write_atomically(classpath_file, "\n".join(jars).encode())
    return jars
