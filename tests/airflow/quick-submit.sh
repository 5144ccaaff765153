#!/bin/sh
# Runs its arguments, the real spark-submit, for a test that calls it fifteen times. Loading classes is much of a short
# JVM's life, so the first leaves them in an archive, which the others map. One that cannot use the archive goes without.
if [ -f classes.jsa ]; then archive=SharedArchiveFile; else archive=ArchiveClassesAtExit; fi
export SPARK_LAUNCHER_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
export SPARK_SUBMIT_OPTS="$SPARK_LAUNCHER_OPTS -Xmn256m -XX:$archive=classes.jsa -Xlog:disable -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
export XLA_FLAGS=--xla_backend_optimization_level=0  # a day is a few steps
exec "$@"
