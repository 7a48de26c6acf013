import shutil, time, subprocess
from test_related import *
def test_zq(db, rowcall, pgbouncer):
    db.insert_many(1000); make_lines(db); db.execute("INSERT INTO lines SELECT id, 1, id FROM t")
    rowcall.secret("shop-db", db.dsn(port=pgbouncer))
    relate(rowcall, "SELECT sku, statement_timestamp() AS at FROM lines WHERE t_id = {{ id }}")
    db.execute("ALTER ROLE reader SET log_statement='all'"); rowcall.command[:0]=["strace","-f","-s","70","-o","/tmp/pl-oracle/st","-e","trace=sendto,recvfrom"] if shutil.which("strace") else []
    p=rowcall.spawn("run","--once"); 
    try: p.wait(6)
    except Exception:
        print(subprocess.run(f"top -bn1 | head -12; ss -tnp | grep {pgbouncer}; cat /proc/{p.pid}/task/*/wchan",shell=True,capture_output=True,text=True).stdout)
    print(db.execute("select state, wait_event, left(query,100), now()-query_start from pg_stat_activity where usename='reader'"))
    print("\n".join(l[:150] for l in db.cluster.log().splitlines() if l.startswith("2026") and "DETAIL" not in l)[-2500:], len(rowcall.rows()), p.log())
