"""Amazon Fine Food Reviews (McAuley and Leskovec 2013), prepared as in appendix D.2."""
