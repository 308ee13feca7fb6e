from hypercall.transport cimport Transport

cdef struct Slot:
    unsigned long long first
    int count
    bint used
    const unsigned char* page

cdef class GuestMemory:
    cdef Transport _transport
    cdef int _domain_id
    cdef bint _hvm
    cdef object _mappings, _now
    cdef int _sample_budget
    cdef object _reserve
    cdef unsigned int _slot_count
    cdef int _batch_count
    cdef unsigned long long _root, _within
    cdef int _levels
    cdef Slot[8192] _slots

    cpdef void use_page_tables(self, unsigned long long cr0, unsigned long long cr3, unsigned long long cr4) noexcept
    cdef void renew_budget(self) noexcept
    cdef const unsigned char* page(self, unsigned long long address) noexcept
    cdef bint is_top_table(self, unsigned long long address) noexcept
    cdef long long _translate(self, unsigned long long address) noexcept
    cdef const unsigned char* _frame(self, unsigned long long frame) noexcept
    cdef const unsigned char* _mapped(self, unsigned long long frame) noexcept
    cdef Slot* _slot(self, unsigned long long first, int count) noexcept
    cdef bint _map(self, unsigned long long first, int count) noexcept
    cdef bint is_full(self) noexcept
