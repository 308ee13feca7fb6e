import pytest

from symbolize.names import native
from symbolize.ocaml.mangling import demangle, family_of, readable, separator_of

FLAT = [
    ("__", "camlFoo__bar_123", "Foo.bar"),
    ("__", "camlFoo__$3e$3e$3d_81", "Foo.(>>=)"),
    ("__", "camlStdlib__Map__add_12", "Stdlib.Map.add"),
    ("__", "camlStdlib__map__add_12", "Stdlib.Map.add"),
    ("__", "camlStdlib__max_12", "Stdlib.max"),
    ("__", "camlStdlib__Map__Make_7", "Stdlib.Map.Make"),
    ("__", "camlT__a__b_285", "T.a__b"),
    ("__", "camlT___private_3", "T._private"),
    ("__", "camlDune__exe__Main__run_9", "Main.run"),
    ("__", "camlDune__exe__Main__entry", "Main.entry"),
    ("__", "camlFoo__fun_130", "Foo.(fun)"),
    ("__", "camlFoo__anon_fn$5bfoo$2eml$3a12$2c3$2d$2d9$5d_55", "Foo.(fun)"),
    (".", "camlStdlib__List.init_325", "Stdlib.List.init"),
    (".", "camlFoo.$3e$3e$3d_270", "Foo.(>>=)"),
    (".", "camlFoo.let$2a_4", "Foo.(let*)"),
    (".", "camlT.a__b_285", "T.a__b"),
    (".", "camlT.sha_256_288", "T.sha_256"),
    (".", "camlT.go$27_1", "T.go'"),
    (".", "camlT.$c3$a9t$c3$a9_1", "T.été"),
    (".", "camlDune__exe__Unikernel.start_5", "Unikernel.start"),
    (".", "camlFoo.map_15_113_code", "Foo.map"),
    ("$", "camlFoo$add_123", "Foo.add"),
    ("$", "camlFoo$$$3e$$3e$$3d_270", "Foo.(>>=)"),
]
STRUCTURED = [
    ("_CamlU3NetF4send", "Net.send"),
    ("_CamlU11Stdlib__MapM4MakeF14add_15_11_code", "Stdlib.Map.add"),
    ("_CamlU3NetF4send_3_9_code", "Net.send"),
    ("_CamlU3NetM3TcpF4sendD0_D5_", "Net.Tcp.send"),
    ("_CamlU3NetFu8A3e3e7c_", "Net.(>>|)"),
    ("_CamlU3NetFu7D2b_and", "Net.(and+)"),
    ("_CamlU3NetFu9B27B27_ab", "Net.a'b'"),
    ("_CamlU3NetF4sendLu13D2e_netml_7_2F4fn_9", "Net.send.(fun)"),
    ("_CamlU3NetF4sendL0_D4_", "Net.send.(fun)"),
    ("_CamlU3NetO6socketF5close", "Net.socket.close"),
    ("_CamlU3NetIU4ListF4iter", "List.iter"),
]


@pytest.mark.parametrize(("separator", "symbol", "name"), FLAT)
def test_flat_schemes(separator, symbol, name):
    assert demangle(symbol, separator).name == name


@pytest.mark.parametrize(("symbol", "name"), STRUCTURED)
def test_oxcaml_structured_scheme(symbol, name):
    assert demangle(symbol, ".").name == name


def test_a_position_in_the_symbol_is_kept():
    flambda = demangle("camlFoo.anon_fn$5bfoo$2eml$3a12$2c3$2d$2d9$5d_55", ".")
    oxcaml = demangle("_CamlU3NetF4sendLu13D2e_netml_7_2F4fn_9", ".")
    assert [(flambda.file, flambda.line), (oxcaml.file, oxcaml.line)] == [
        ("foo.ml", 12),
        ("net.ml", 7),
    ]


@pytest.mark.parametrize("separator", ["__", ".", "$"])
def test_the_scheme_is_told_from_the_whole_table(separator):
    symbols = [symbol for scheme, symbol, _ in FLAT if scheme == separator]
    assert separator_of("\0".join(["caml_call_gc.cold", *symbols]).encode()) == separator


@pytest.mark.parametrize("symbol", ["caml_apply2", "camlFoo", "main", "_Caml", "_CamlU9x"])
def test_other_symbols_are_left_alone(symbol):
    assert demangle(symbol, ".") is None


def test_symbols_of_one_name_share_a_family():
    assert family_of("camlLwt.callback_1") == family_of("camlLwt.callback_22")
    assert family_of("camlLwt.callback_1") != family_of("camlLwt.resolve_1")


def test_definitions_read_as_in_source():
    assert readable("Dune__exe__Main.Make.start.(fun)") == "Main.start.(fun)"
    assert readable("Stdlib__Map.Make") == "Stdlib.Map.Make"


@pytest.mark.parametrize(
    ("symbol", "name", "language"),
    [
        ("_ZN3net6Socket4sendEPKvm", "net::Socket::send", "c++"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", "rust"),
        ("_RNvCs1234_7mycrate4main", "mycrate::main", "rust"),
        ("_ZN17h0123456789abcdefE", "_ZN17h0123456789abcdefE", "c"),
        ("_Zebra", "_Zebra", "c"),
        ("memcpy@@GLIBC_2.14", "memcpy", "c"),
        ("memcpy@plt", "memcpy@plt", "c"),
        ("_Znwm@plt", "operator new@plt", "c++"),
    ],
)
def test_native_languages(symbol, name, language):
    assert native.demangle(symbol) == (name, language)
