//! Edge lists as people save them.

use rushlight::io::{self, EdgeList, EdgeListOptions, NodeIds};
use rushlight::{DType, Result};

use super::with_file;
use crate::common::{assert_fails, device, flat};

fn load_with(text: impl AsRef<[u8]>, options: EdgeListOptions) -> Result<EdgeList> {
    with_file("edges.csv", text, |path| io::load_edge_list_with(path, device(), options))
}

fn load(text: impl AsRef<[u8]>) -> Result<EdgeList> {
    load_with(text, EdgeListOptions::new())
}

/// The edges under the file's ids, as in `a>b:0.5 b>c:2`.
fn spelled(edges: Result<EdgeList>) -> String {
    let edges = edges.unwrap();
    let id = |ids: &NodeIds, node: f64| match ids {
        NodeIds::Numbers(numbers) => numbers[node as usize].to_string(),
        NodeIds::Names(names) => names[node as usize].clone(),
        _ => unreachable!(),
    };
    let (ends, weights) = (flat(edges.edge_index()), edges.weights().map(flat));
    let (sources, targets) = ends.split_at(ends.len() / 2);
    let edge = |at: usize| {
        let weight = weights.as_ref().map_or(String::new(), |weights| format!(":{}", weights[at]));
        format!("{}>{}{weight}", id(edges.ids(), sources[at]), id(edges.target_ids(), targets[at]))
    };
    (0..sources.len()).map(edge).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    for text in [
        "30,7,0.5\n7,100,2\n",
        "30 7 0.5\r7\t 100   2",
        "30|7|.5 \n  7 | 100 | 2e0\n",
        "# a, \"b\n% c\n30\t7\t0.5\t# first\n\n7\t100\t2\n",
        "\u{feff}Source;Target;Weight\r\n30;7;0,5\r\n;;\r\n7;100;2\r\n",
        "sep=;\nMy graph;;\n;;\n\"a\";\"b\";\"weight\"\n\"30\";\"7\";\"0.5\"\n7;100;2\n",
        "Citations among papers, by year\nfrom to w\n30 7 0,5\n7 100 2\n",
        "weight,to_node,FromNodeId\n0.5,7,30\n2,100,7\n",
        ",source,target,weight\n0,30,7,0.5\n1,7,100,2\n",
        ",citing,cited,weight\n0,30,7,0.5\n1,7,100,2\n",
        "Source,Target,Type,Id,Weight\n30,7,Directed,0,0.5\n7,100,Directed,1,2\n",
        ",30,7,0.5,,\n,7,100,2,,\n",
        "\"V1\" \"V2\" \"weight\"\n\"1\" 30 7 0.5\n\"2\" 7 100 2\n",
        "\"\",\"from\",\"to\",\"weight\"\n\"1\",30,7,0.5\n\"2\",7,1e+02,2\n",
        "30 7 {'weight': 0.5}\n7 100 {'color': 'red', 'weight': np.int64(2), 'n': 3}\n",
        "30,7,{'weight': 0.5, 'n': 1}\n7,100,{'weight': 2}\n",
        "30::7::0.5::978300760\n7::100::2::978302109\n",
        "% asym posweighted\n% 2 3 3\n30 7 .5 1082040961\n7 100 2 1082155839\n",
        "My graph\n30 7 0.5\n7 100 2\n",
        "3.000000000000000000e+01 7.0 5e-1\n007 1e+02 2\n",
    ] {
        assert_eq!(spelled(load(text)), "30>7:0.5 7>100:2", "{text:?}");
    }
    for text in [
        "30 7 {}\n7 100 {}\n",
        "citing,cited\n30,7\n7,100",
        ",a,b\n0,30,7\n1,7,100",
        "\"V1\" \"V2\"\n\"1\" 30 7\n\"2\" 7 100\n",
        "\"from\"\t\"to\"\n\"e1\"\t30\t7\n\"e2\"\t7\t100\n",
    ] {
        assert_eq!(spelled(load(text)), "30>7 7>100", "{text:?}");
    }
    for (text, expected) in [
        ("\"V1\" \"V2\"\n\"1\" 10 20\n", "10>20"),
        ("\"V1\" \"V2\"\n\"1\" \"a b\" \"c \"\"d\"\"\"\n", "a b>c \"d\""),
        ("a b {'weight': 4000, 'n': 1}\nb a {'weight': 5000, 'n': 1}\n", "a>b:4000 b>a:5000"),
        ("1.2e+07 1.234567000000000000e+06\n", "12000000>1234567"),
    ] {
        assert_eq!(spelled(load(text)), expected, "{text:?}");
    }
}

#[test]
fn a_list_of_digests_keeps_every_edge() {
    for ids in [
        [
            "c4ca4238a0b923820dcc509a6f75849b",
            "eccbc87e4b5ce2fe28308fd9f2a7baf3",
            "1679091c5a880faf6fb5e6087eb1b2dc",
            "8f14e45fceea167a5a36dedd4bea2543",
        ],
        ["A87FF679", "E4DA3B7F", "45C48CCE", "6512BD43"],
        ["0xc9f0f895", "0xd3d94468", "0x6512bd43", "0xc20ad4d7"],
        ["c51ce410-c124-a10e", "aab32389-22bc-c25a", "9bf31c7f-f062-936a", "70efdf2e-c9b0-8607"],
    ] {
        let [a, b, c, d] = ids;
        for header in ["", "source,target\n"] {
            let text = format!("{header}{a},{b}\n{c},{d}\n");
            assert_eq!(spelled(load(text)), format!("{a}>{b} {c}>{d}"));
        }
    }
}

#[test]
fn users_and_items_are_numbered_apart() -> Result<()> {
    for text in [
        "user_id,item_id,rating\n1,1,5\n1,2,3\n",
        "movieId,userId,rating,timestamp\n1,1,5,964982703\n2,1,3,964981247\n",
        "# customer product stars\n1 1 5\n1 2 3\n",
        "% bip posweighted\n% 2 1 2\n1 1 5\n1 2 3\n",
        "1::1::5::978300760\n1::2::3::978302109\n",
    ] {
        assert_eq!(spelled(load(text)), "1>1:5 1>2:3");
        assert_eq!(load(text)?.adjacency()?.shape(), [2, 1], "{text:?}");
        let joined = load_with(text, EdgeListOptions::new().bipartite(false))?;
        assert_eq!(joined.adjacency()?.shape(), [2, 2]);
    }
    for header in ["from_user_id,to_user_id", "user1,user2", "id1,id2", "node_a,node_b"] {
        assert_eq!(load(format!("{header}\n1,1\n1,2\n"))?.adjacency()?.shape(), [2, 2]);
    }
    Ok(())
}

#[test]
fn ids_can_stay_as_they_are() -> Result<()> {
    let keep = EdgeListOptions::new().keep_ids(true);
    let edges = load_with("0 1\n3 1\n", keep)?;
    assert_eq!(edges.edge_index().to_vec::<i64>()?, [0, 3, 1, 1]);
    assert_eq!(edges.ids(), &NodeIds::Numbers(vec![0, 1, 2, 3]));
    assert_eq!(load_with("0 1\n3 1\n", keep.bipartite(true))?.adjacency()?.shape(), [2, 4]);
    for text in ["0 1\n-1 0\n", "a b\nb a\n", "0 1\n1 123456789012\n"] {
        assert_fails(load_with(text, keep), &["`keep_ids`", "from 0"]);
    }
    Ok(())
}

#[test]
fn nodes_are_numbered_in_the_order_of_their_ids() -> Result<()> {
    let edges = load("100 -3\n20 100\n20 100\n")?;
    assert_eq!(edges.ids(), &NodeIds::Numbers(vec![-3, 20, 100]));
    assert_eq!(flat(&edges.adjacency()?), [0., 0., 1., 0., 0., 0., 0., 2., 0.]);

    let edges = load("2 -1\n0 2\n")?;
    assert_eq!(edges.ids(), &NodeIds::Numbers(vec![-1, 0, 2]));
    assert_eq!(edges.edge_index().to_vec::<i64>()?, [2, 1, 0, 2]);
    let (low, high) = (i64::MIN, i64::MAX);
    assert_eq!(spelled(load(format!("{high} {low}"))), format!("{high}>{low}"));

    let edges = load("Oslo,\"Paris, TX\"\nNew York,Oslo\n")?;
    assert_eq!(
        edges.ids(),
        &NodeIds::Names(["New York", "Oslo", "Paris, TX"].map(Into::into).into())
    );
    assert_eq!(edges.edge_index().to_vec::<i64>()?, [1, 0, 2, 1]);

    let edges = load_with("user,item\nann,5\nbo,5\n", EdgeListOptions::new().bipartite(true))?;
    assert_eq!(edges.target_ids(), &NodeIds::Numbers(vec![5]));
    assert_eq!(edges.adjacency()?.shape(), [1, 2]);
    Ok(())
}

#[test]
fn an_ambiguous_file_names_the_option_that_decides() {
    let new = EdgeListOptions::new();
    for (text, words, options, expected) in [
        ("a,b\nc,d\n", ["line 1", "`header`"], new.header(false), "a>b c>d"),
        ("a,b\nc,d\n", ["line 1", "`header`"], new.header(true), "c>d"),
        ("1;2;1,250\n", ["line 1", "`decimal_comma`"], new.decimal_comma(true), "1>2:1.25"),
        ("1 2 3 4\n", ["line 1", "`weight_column`"], new.weight_column(Some(3)), "1>2:4"),
        ("src,dst,time\n1,2,3\n", ["line 1", "`weight_column`"], new.weight_column(None), "1>2"),
        ("01,2\n2,x\n", ["line 2", "`text_ids`"], new.text_ids(true), "01>2 2>x"),
        ("a,b\nb,c\n#d,a\n", ["line 3", "`comments`"], new.comments(false), "a>b b>c #d>a"),
        ("ann,5\n", ["line 1", "`bipartite`"], new.bipartite(true), "ann>5"),
        ("1:2\n", ["line 1", "`separator`"], new.separator(':'), "1>2"),
        ("3\n1 2\n", ["line 1", "`skip_lines`"], new.skip_lines(1), "1>2"),
        ("1 2 1082040961\n", ["is a weight", "`weight_column`"], new.weight_column(None), "1>2"),
        ("1 2 1289241911.7\n", ["is a weight", "`weight_column`"], new.weight_column(None), "1>2"),
        ("1 2 0\n2 3 2797\n", ["a time", "`weight_column`"], new.weight_column(None), "1>2 2>3"),
        ("1 2 2004\n", ["a time", "`weight_column`"], new.weight_column(Some(2)), "1>2:2004"),
        ("1 2 {'cost': 3}\n", ["cost", "`weight_column`"], new.weight_column(None), "1>2"),
        ("V1 V2\n1 10 20\n", ["row names", "`columns`"], new.columns(1, 2), "10>20"),
        ("My graph\n1 10 20\n", ["line 1", "`skip_lines`"], new.skip_lines(1), "1>10:20"),
        ("author_id,paper_id\n1,1\n", ["line 1", "`bipartite`"], new.bipartite(true), "1>1"),
        ("user,friend\n1,2\n", ["line 1", "`bipartite`"], new.bipartite(false), "1>2"),
        ("3 2\n0 1\n1 2\n", ["count", "`skip_lines`"], new.skip_lines(1), "0>1 1>2"),
        ("3 2\n0 1\n1 2\n", ["count", "`header(false)`"], new.header(false), "3>2 0>1 1>2"),
        ("3 3 2\n1 2 5\n3 1 6\n", ["count", "`skip_lines`"], new.skip_lines(1), "1>2:5 3>1:6"),
        ("a1 b2\n1c 2d\n", ["line 1", "`header`"], new.header(false), "a1>b2 1c>2d"),
        ("target,x\n1,2\n", ["line 1", "`columns`"], new.columns(1, 0), "2>1"),
    ] {
        assert_fails(load(text), &words);
        assert_eq!(spelled(load_with(text, options)), expected);
    }
    assert_fails(load_with("1\n2\n", new.separator('\n')), &["separator", "line end"]);
    assert_fails(load("1 2 1e-60"), &["too small for f32"]);
    assert_fails(load("1 2 1e40"), &["too large for f32"]);
    assert_eq!(
        flat(load_with("1 2 1e40", new.dtype(DType::F64)).unwrap().weights().unwrap()),
        [1e40]
    );
}

#[test]
fn a_fault_comes_with_its_path_line_and_cause() {
    for (text, words) in [
        (&b"1,2\r\r3,4\r5\r"[..], ["line 4", "no target"]),
        (b"1,2,1\n3,4,\n", ["line 2", "no weight"]),
        (b"1,2\n3,4,5\n", ["line 2", "more cells"]),
        (b"1,x\n3,4\n", ["line 1", "\"x\""]),
        (b"x,1,5\n3,4\n5,6\n", ["line 1", "\"x\""]),
        (b"1,2\n#N/A,4\n5,6\n", ["line 2", "spreadsheet's error"]),
        (b"1,2,#DIV/0!\n", ["line 1", "not a finite number"]),
        (b"a,b,n/a\nb,c,2\n", ["line 1", "not a finite number"]),
        (b"1,,2\n3,,4\n", ["line 1", "a source and a target"]),
        (b"1,2,1\n3,4,NaN\n", ["line 2", "not a finite number"]),
        (b"1;2;0,5\n3;4;1.234\n", ["line 2", "decimal mark"]),
        (b"1,2\n3,4\n5,6\nTotal,3\n", ["line 4", "\"Total\""]),
        (b"1,2\n3,1.23457E+11\n", ["line 2", "lost digits"]),
        (b"1,2\n3,1.23457e+11\n", ["line 2", "lost digits"]),
        (b"1,2\n3,1.23457e+06\n", ["line 2", "lost digits"]),
        (b"1 2 {'weight': 4}\n2 3 {}\n", ["line 2", "no weight"]),
        (
            b"%%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 5\n",
            ["Matrix", "`io::load`"],
        ),
        (&b"1 ".repeat(1 << 20), ["line 1", "longer than 1 MiB"]),
        (b"from,to\na,b\nfrom,to\n", ["line 3", "header"]),
        (b"a,b\nb,\"c\nc,d\n", ["line 2", "quote"]),
        (b"a,b\nb,M\xfcller\n", ["line 2", "UTF-8"]),
        (b"1\0,\x002\0", ["line 1", "UTF-8"]),
        (b"# nothing\n", ["holds", "no edges"]),
    ] {
        assert_fails(load(text), &["io::load_edge_list", "edges.csv", words[0], words[1]]);
    }
}
