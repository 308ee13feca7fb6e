cimport cython

cdef enum:
    RUNNING = 0
    RUNNABLE = 1
    OFFLINE = 3
    UNSEEN = 4

@cython.final
cdef class Account:
    cdef readonly long long key
    cdef long long cycles[5]
    cdef long long switches, pauses, migrations, mixed
    cdef list events
    cdef int state, cpu
    cdef long long since

    cdef void enter(self, int state, long long tsc) noexcept
    cdef object take(self)

@cython.final
cdef class Cpu:
    cdef int number
    cdef Account occupant
    cdef long long since, blind_until
    cdef bint switching
    cdef object reading
    cdef dict runs
    cdef list intervals
    cdef Account preempted

cdef class Ledger:
    cdef list _cpus, _pending
    cdef dict _accounts
    cdef Account _unknown
    cdef int _events
    cdef object _modulus
    cdef long long _settled, _blind_until
    cdef public long long contradictions

    cpdef void save(self, Cpu cpu, long long tsc)
    cpdef void restore(self, Cpu cpu, Account account)
    cdef Account _account(self, object key)
    cdef void _change(self, Cpu cpu, Account account, int old, int new, long long tsc)
    cdef void _arrive(self, Cpu cpu, Account account, long long tsc)
    cdef void _rest(self, Account account, int state, long long tsc) noexcept
    cdef void _disown(self, Cpu cpu) noexcept
    cdef void _lose(self, Cpu cpu, long long tsc, long long until)
    cdef void _read(self, Cpu cpu, long long tsc, object reading)
